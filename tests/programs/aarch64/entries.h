// The functions of entries.s.
#define STEPPED(each)                                                                              \
  each(lone_return) each(jump_away) each(cbz_first) each(tbz_first) each(condition_first)          \
      each(adr_first) each(adrp_first) each(literal_x_first) each(loops_to_the_entry)              \
          each(loops_to_the_entry_from_afar) each(enters_another) each(jumps_by_register)          \
              each(calls_at_once) each(bti_first) each(signs_first) each(signs_with_key_b)         \
                  each(loops_to_after_signing)
#define PATCHABLE(each)                                                                            \
  STEPPED(each)                                                                                    \
  each(literal_w_first) each(literal_signed_first) each(literal_s_first) each(literal_d_first)     \
      each(literal_q_first) each(prefetch_first) each(loops_by_cbnz_from_afar)                     \
          each(loops_by_tbz_from_afar) each(loops_by_b_from_afar) each(loops_to_the_second)        \
              each(entered_by_another) each(calls_by_register) each(packed_first)                  \
                  each(packed_second)
#define AWKWARD(each)                                                                              \
  each(calls_before_saving) each(finds_its_address) each(returns_by_another_register)              \
      each(table_leads_to_the_entry) each(without_unwind_data) each(holds_data)                    \
          each(exclusive_first)

// How many of them call or jump to `jump_target`, and to `work`.
enum { TO_JUMP_TARGET = 4, TO_WORK = 1 };
