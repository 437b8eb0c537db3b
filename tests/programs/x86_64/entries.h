// The functions of entries.s.
#define STEPPED(each)                                                                              \
  each(three_bytes) each(short_jump_away) each(jrcxz_first) each(loops_into_byte_two)              \
      each(loops_into_byte_two_from_afar) each(loops_to_byte_zero) each(enters_another)            \
          each(rip_jump) each(call_first) each(rip_call_first) each(short_call_first)              \
              each(stack_call_first) each(endbr_first)
#define PATCHABLE(each)                                                                            \
  STEPPED(each) each(branches_first) each(entered_by_another) each(rip_with_immediate)
#define AWKWARD(each)                                                                              \
  each(table_leads_to_byte_two) each(finds_its_address) each(packed_first) each(packed_second)     \
      each(without_unwind_data) each(before_data) each(holds_data)

// How many of them call or jump to `jump_target`, and to `work`.
enum { TO_JUMP_TARGET = 4, TO_WORK = 2 };
