// Functions that are left without returning. Each scenario ends by calling `afterwards`, whose
// caller in the report shows whether the abandoned frames were closed.
#include "check.h"
#include <setjmp.h>

enum { ROUNDS = 2000, THREADS = 50, DEPTH = 5 };
static sigjmp_buf landing;
static long cleanups;

KEEP static void afterwards(void) { __asm__ volatile(""); }

KEEP static void descend(int depth, void (*bottom)(void)) {
  depth ? descend(depth - 1, bottom) : bottom();
  OPAQUE(depth);
}

KEEP static void jump(void) { siglongjmp(landing, 1); }
KEEP static void signal_itself(void) { raise(SIGUSR1); }
// No tail call, which on aarch64 would go untimed like the handler itself.
static void jump_from_handler(int signal) {
  jump();
  OPAQUE(signal);
}

KEEP static void land(void (*bottom)(void)) {
  for (volatile int i = 0; i < ROUNDS; i++)
    if (!sigsetjmp(landing, 1))
      descend(DEPTH - 1, bottom);
  CALLS(descend, ROUNDS * DEPTH), CALLS(jump, ROUNDS);
}

static void long_jumps(void) { land(jump); }

static void long_jumps_out_of_a_handler(void) {
  signal(SIGUSR1, jump_from_handler);
  land(signal_itself);
}

KEEP static void clean_up(void *unused) { (void)unused, cleanups++; }

static void *descend_and_clean_up(void *bottom) {
  pthread_cleanup_push(clean_up, NULL);
  descend(DEPTH - 1, (void (*)(void))bottom);
  pthread_cleanup_pop(0);
  return NULL;
}

static volatile int is_at_bottom;

static void end_threads(void (*bottom)(void), int cancels) {
  for (int i = 0; i < THREADS; i++) {
    is_at_bottom = 0;
    pthread_t thread = start_thread(descend_and_clean_up, (void *)bottom);
    while (cancels && !is_at_bottom)
      usleep(100);
    REQUIRE(!cancels || pthread_cancel(thread) == 0);
    REQUIRE(join(thread) == PTHREAD_CANCELED);
  }
  REQUIRE(cleanups == THREADS);
  CALLS(descend, THREADS * DEPTH), CALLS(clean_up, THREADS);
}

static void exit_thread(void) { pthread_exit(PTHREAD_CANCELED); }
static void block(void) { is_at_bottom = 1, pause(); }

static void work_until_cancelled(void) {
  pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
  for (;; is_at_bottom = 1)
    work(0);
}

static void threads_exit(void) { end_threads(exit_thread, 0); }
static void blocked_threads_are_cancelled(void) { end_threads(block, 1); }
static void running_threads_are_cancelled(void) { end_threads(work_until_cancelled, 1); }

KEEP static long pong(long left);
KEEP static long ping(long left) { return left ? pong(left - 1) : work(0); }
KEEP static long pong(long left) { return ping(left); }

static void endless_tail_calls(void) {
  long rounds = 2000000;
  OPAQUE(rounds);
  REQUIRE(ping(rounds) == 1);
  CALLS(ping, rounds + 1), CALLS(pong, rounds);
}

static int run(int argc, char **argv) {
  SCENARIO(long_jumps);
  SCENARIO(long_jumps_out_of_a_handler);
  SCENARIO(threads_exit);
  SCENARIO(blocked_threads_are_cancelled);
  SCENARIO(running_threads_are_cancelled);
  SCENARIO(endless_tail_calls);
  return 2;
}

int main(int argc, char **argv) {
  int status = run(argc, argv);
  afterwards();
  return status;
}
