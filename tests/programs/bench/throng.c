// `throng THREADS` has each of its threads call every one of 40,000 functions, ten times over.
// Then it prints its pid, and waits for the end of its input.
#include "check.h"

enum { FUNCTIONS = 40000, ROUNDS = 10 };

// A compiler would take half a minute over them.
__asm__(".macro DEFINE\n"
        ".text\n"
        ".balign 16\n"
        ".type member_\\@, %function\n"
        "member_\\@: .cfi_startproc\n"
        "nop; nop; nop; nop; nop; ret\n"
        ".cfi_endproc\n"
        ".size member_\\@, . - member_\\@\n"
        ".data\n"
        ".quad member_\\@\n"
        ".endm\n"
        ".data\n"
        ".balign 8\n"
        "members:\n"
        ".rept 40000\n"
        "DEFINE\n"
        ".endr\n"
        ".text\n");
extern void (*members[FUNCTIONS])(void);

static pthread_barrier_t done;

KEEP static void call_members(void) {
  for (int round = 0; round < ROUNDS; round++, usleep(100000))
    for (int i = 0; i < FUNCTIONS; i++)
      members[i]();
  pthread_barrier_wait(&done);
}

KEEP static void *call_and_stay(void *unused) {
  call_members();
  pause();
  return unused;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  int threads = atoi(argv[1]);
  pthread_barrier_init(&done, NULL, threads);
  for (int i = 1; i < threads; i++)
    start_thread(call_and_stay, NULL);
  call_members();
  printf("%d\n", getpid());
  fflush(stdout);
  return getchar() != EOF;
}
