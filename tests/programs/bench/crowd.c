// `crowd THREADS` shares 100,000 functions out among its threads, which call each once a second.
#include "check.h"

enum { FUNCTIONS = 100000 };

// A compiler would take a minute over them.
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
        ".rept 100000\n"
        "DEFINE\n"
        ".endr\n"
        ".text\n");
extern void (*members[FUNCTIONS])(void);

static long threads;

KEEP static void *call_members(void *first) {
  for (usleep((long)first * 1000000 / threads);; sleep(1))
    for (long i = (long)first; i < FUNCTIONS; i += threads)
      members[i]();
  return NULL;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  threads = atol(argv[1]);
  for (long i = 1; i < threads; i++)
    start_thread(call_members, (void *)i);
  call_members(NULL);
}
