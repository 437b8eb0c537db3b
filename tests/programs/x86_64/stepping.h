// Calls a function before each instruction between START_STEPPING and STOP_STEPPING, from a signal
// handler, by the processor's single-step trap.

#define CHANGE_FLAGS(how)                                                                          \
  __asm__ volatile("pushf; .cfi_adjust_cfa_offset 8;" how ", (%%rsp);"                             \
                   "popf; .cfi_adjust_cfa_offset -8" ::                                            \
                       : "memory", "cc")
// 0x100 is the trap flag.
#define START_STEPPING() CHANGE_FLAGS("orl $0x100")
#define STOP_STEPPING() CHANGE_FLAGS("andl $~0x100")

static void (*on_step)(void);

static void on_trap(int signal) { (void)signal, on_step(); }

static void step_with(void (*function)(void)) {
  on_step = function;
  signal(SIGTRAP, on_trap);
}
