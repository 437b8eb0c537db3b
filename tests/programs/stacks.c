// Code that runs on other stacks than a thread's usual one.
#include "check.h"
#include <sys/mman.h>
#include <ucontext.h>

enum { ROUNDS = 2000, COROUTINES = 4, STACK_BYTES = 32 << 10 };

// With a guard page below it, so that an overflow is a crash.
static char *new_stack(size_t bytes) {
  size_t page = (size_t)getpagesize();
  char *low = mmap(NULL, page + bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(mprotect(low + page, bytes, PROT_READ | PROT_WRITE) == 0);
  return low + page;
}

static ucontext_t scheduler, contexts[COROUTINES];
static long current;
static void (*suspend)(void), (*switch_to_current)(void);

KEEP static void yield(int depth) {
  depth ? yield(depth - 1) : suspend();
  work(depth);
}

KEEP static void coroutine(void) {
  for (int i = 0; i < ROUNDS; i++)
    yield(2);
  suspend();
}

KEEP static void *resume_each(void *unused) {
  for (current = 0; current < COROUTINES; current++)
    switch_to_current();
  return unused;
}

static void schedule(int moves_between_threads) {
  for (int i = 0; i <= ROUNDS; i++)
    moves_between_threads &&i % 10 == 0 ? join(start_thread(resume_each, NULL)) : resume_each(NULL);
  CALLS(resume_each, ROUNDS + 1), CALLS(work, COROUTINES * ROUNDS * 3);
  COUNTED(yield, COROUTINES * ROUNDS * 3), COUNTED(coroutine, COROUTINES);
}

static void leave_context(void) { swapcontext(&contexts[current], &scheduler); }
static void enter_context(void) { swapcontext(&scheduler, &contexts[current]); }

static void make_context(ucontext_t *context) {
  getcontext(context);
  context->uc_stack = (stack_t){.ss_sp = new_stack(STACK_BYTES), .ss_size = STACK_BYTES};
  makecontext(context, coroutine, 0);
}

static void use_ucontext(void) {
  suspend = leave_context, switch_to_current = enter_context;
  for (int i = 0; i < COROUTINES; i++)
    make_context(&contexts[i]);
}

// In the processor's directory. A stack starts with room for the saved registers, then an entry.
void switch_stacks(void **save, void *load);
#ifdef __aarch64__
enum { SAVED_REGISTERS = 19, ABOVE_ENTRY = 0 };
#else
enum { SAVED_REGISTERS = 6, ABOVE_ENTRY = 1 };
#endif
static void *scheduler_stack, *stacks[COROUTINES];

static void leave_stack(void) { switch_stacks(&stacks[current], scheduler_stack); }
static void enter_stack(void) { switch_stacks(&scheduler_stack, stacks[current]); }

static void use_own_switch(void) {
  suspend = leave_stack, switch_to_current = enter_stack;
  for (int i = 0; i < COROUTINES; i++) {
    void **top = (void **)(new_stack(STACK_BYTES) + STACK_BYTES);
    void **entry = top - ABOVE_ENTRY - 1;
    *entry = (void *)coroutine;
    stacks[i] = entry - SAVED_REGISTERS;
  }
}

static void ucontext_coroutines(void) { use_ucontext(), schedule(0); }
static void ucontext_coroutines_move_between_threads(void) { use_ucontext(), schedule(1); }
static void hand_written_coroutines(void) { use_own_switch(), schedule(0); }
static void hand_written_coroutines_move_between_threads(void) { use_own_switch(), schedule(1); }

KEEP static void on_signal(int signal) { REQUIRE(work(signal) > 0); }
KEEP static void interrupted(void) { REQUIRE(raise(SIGUSR1) == 0); }

static void *take_signals(void *stack) {
  REQUIRE(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = STACK_BYTES}, NULL) == 0);
  for (int i = 0; i < ROUNDS; i++)
    interrupted();
  CALLS(interrupted, ROUNDS), HANDLED(on_signal, ROUNDS), CALLS(work, ROUNDS);
  return NULL;
}

static void alternate_signal_stacks_below_and_above(void) {
  char above_any_thread[STACK_BYTES];
  sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
  take_signals(new_stack(STACK_BYTES));
  join(start_thread(take_signals, above_any_thread));
}

static void on_stack_of(size_t bytes, void *(*body)(void *)) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  size_t least = (size_t)sysconf(_SC_THREAD_STACK_MIN);
  REQUIRE(pthread_attr_setstacksize(&attributes, bytes > least ? bytes : least) == 0);
  REQUIRE(pthread_setattr_default_np(&attributes) == 0);
  join(start_thread(body, NULL));
}

KEEP static void *work_on_half_full_stack(void *unused) {
  volatile char half[STACK_BYTES / 2];
  for (size_t i = 0; i < sizeof half * 10; i++)
    half[i / 10] = (char)work((long)i);
  return unused;
}

static void small_thread_stacks(void) {
  on_stack_of(STACK_BYTES, work_on_half_full_stack);
  CALLS(work, STACK_BYTES * 5);
}

KEEP static long descend(long depth) {
  long below = depth ? descend(depth - 1) : 0;
  OPAQUE(below);
  return below + 1;
}

static void *descend_far(void *unused) {
  REQUIRE(descend(999999) == 1000000);
  CALLS(descend, 1000000);
  return unused;
}

// The stack has room for the frames themselves and little more.
static void very_deep_recursion(void) { on_stack_of(17 << 20, descend_far); }

int main(int argc, char **argv) {
  SCENARIO(ucontext_coroutines);
  SCENARIO(ucontext_coroutines_move_between_threads);
  SCENARIO(hand_written_coroutines);
  SCENARIO(hand_written_coroutines_move_between_threads);
  SCENARIO(alternate_signal_stacks_below_and_above);
  SCENARIO(small_thread_stacks);
  SCENARIO(very_deep_recursion);
  return 2;
}
