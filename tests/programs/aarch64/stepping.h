// Calls a function before each instruction between START_STEPPING and STOP_STEPPING, from a signal
// handler. A program cannot have the processor do that, so a breakpoint moves along the code.
#include <sys/mman.h>

#define START_STEPPING() __asm__ volatile("brk 1" ::: "memory")
#define STOP_STEPPING() __asm__ volatile("mov xzr, xzr" ::: "memory")
enum { START_MARK = 0xd4200020, STOP_MARK = 0xaa1f03ff };

static void (*on_step)(void);

static int64_t field(uint32_t instruction, int lowest, int bits) {
  return (int32_t)(instruction << (32 - lowest - bits)) >> (32 - bits);
}

static int holds(uint32_t condition, uint64_t flags) {
  int n = flags >> 31 & 1, z = flags >> 30 & 1, c = flags >> 29 & 1, v = flags >> 28 & 1;
  int even[] = {z, c, n, v, c && !z, n == v, n == v && !z, 1};
  return condition == 15 || even[condition >> 1] != (int)(condition & 1);
}

static uint32_t *successor(const mcontext_t *state) {
  uint32_t *at = (uint32_t *)state->pc, it = *at;
  uint64_t tested = (it & 31) == 31 ? 0 : state->regs[it & 31];
  int wants_set = it >> 24 & 1, is_set = (it >> 31 ? tested : (uint32_t)tested) != 0;
  if ((it & 0x7c000000) == 0x14000000) // b, bl
    return at + field(it, 0, 26);
  if ((it & 0xff000000) == 0x54000000 && holds(it & 15, state->pstate)) // b.cond
    return at + field(it, 5, 19);
  if ((it & 0x7e000000) == 0x34000000 && is_set == wants_set)
    return at + field(it, 5, 19); // cbz, cbnz
  if ((it & 0x7e000000) == 0x36000000 &&
      (int)(tested >> (it >> 31 << 5 | (it >> 19 & 31)) & 1) == wants_set) // tbz, tbnz
    return at + field(it, 5, 14);
  if ((it & 0xff9ffc1f) == 0xd61f0000) // br, blr, ret
    return (uint32_t *)state->regs[it >> 5 & 31];
  // A trap between an exclusive load and its store would make the store fail every time.
  if ((it & 0x3fe00000) == 0x08400000)
    while ((*at & 0x3fe00000) != 0x08000000)
      at++;
  return at + 1;
}

// Returns where the next breakpoint goes, or nothing.
__attribute__((used)) static uint32_t *take_step(int signal, siginfo_t *info, ucontext_t *context) {
  (void)signal, (void)info;
  mcontext_t *state = &context->uc_mcontext;
  if (*(uint32_t *)state->pc == START_MARK)
    state->pc += 4;
  if (*(uint32_t *)state->pc == STOP_MARK)
    return NULL;
  on_step();
  uint32_t *next = successor(state);
  uintptr_t page = (uintptr_t)getpagesize();
  int anything = PROT_READ | PROT_WRITE | PROT_EXEC;
  REQUIRE(mprotect((void *)((uintptr_t)next & -page), page, anything) == 0);
  return next;
}

// The breakpoint may be in a probe, so no probe may run while it is in place. That is why the
// handler starts in the middle of a function.
__attribute__((visibility("hidden"))) void on_breakpoint(int, siginfo_t *, void *);
__asm__(".pushsection .bss; .balign 16; .Lbreakpoint: .zero 16; .popsection\n"
        ".macro PUT; str w10, [x9]; dc cvau, x9; dsb ish; ic ivau, x9; dsb ish; isb; .endm\n"
        ".pushsection .text; .cfi_startproc; .rept 4; ret; .endr\n"
        ".globl on_breakpoint; on_breakpoint: bti c\n"
        "  stp x19, x30, [sp, -16]!\n"
        "  .cfi_def_cfa_offset 16; .cfi_offset x19, -16; .cfi_offset x30, -8\n"
        "  adrp x19, .Lbreakpoint; add x19, x19, :lo12:.Lbreakpoint\n"
        "  ldp x9, x10, [x19]; cbz x9, 1f; PUT\n"
        "1: bl take_step\n"
        "  mov x9, x0; str x9, [x19]; cbz x9, 2f\n"
        "  ldr w10, [x9]; str x10, [x19, 8]; mov w10, 0xd4200000; PUT\n"
        "2: ldp x19, x30, [sp], 16\n"
        "  .cfi_restore x19; .cfi_restore x30; .cfi_def_cfa_offset 0\n"
        "  ret; .cfi_endproc; .popsection");

static void step_with(void (*function)(void)) {
  on_step = function;
  struct sigaction action = {.sa_sigaction = on_breakpoint, .sa_flags = SA_SIGINFO};
  REQUIRE(sigaction(SIGTRAP, &action, NULL) == 0);
}
