// The first thread stays within a restartable sequence, and fails if it finds itself there after
// the kernel has seen it leave. A second answers each line with the pid.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/rseq.h>
#include <unistd.h>

__attribute__((noipa)) static void answer(void) {
  printf("%d\n", getpid());
  fflush(stdout);
}

static void *serve(void *unused) {
  (void)unused;
  char line[64];
  do
    answer();
  while (fgets(line, sizeof line, stdin));
  exit(0);
}

int main(void) {
  assert(__rseq_size > 0);
  struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
  pthread_t server;
  pthread_create(&server, NULL, serve, NULL);
  // The sequence is from 1 to 2, and an abort enters it again.
#ifdef __aarch64__
  __asm__ volatile(".pushsection .data; .balign 32; 3: .quad 0, 1f, 2f - 1f, 4f; .popsection;"
                   "b 4f; .inst %c1;"
                   "4: adrp x9, 3b; add x9, x9, :lo12:3b; str x9, %0;"
                   "1: ldr x9, %0; cbnz x9, 1b; 2:"
                   : "+Q"(area->rseq_cs)
                   : "i"(RSEQ_SIG)
                   : "x9");
#else
  __asm__ volatile(".pushsection .data; .balign 32; 3: .quad 0, 1f, 2f - 1f, 4f; .popsection;"
                   "jmp 4f; .long %c1;"
                   "4: lea 3b(%%rip), %%rax; mov %%rax, %0;"
                   "1: cmpq $0, %0; jne 1b; 2:"
                   : "+m"(area->rseq_cs)
                   : "i"(RSEQ_SIG)
                   : "rax", "cc");
#endif
  fputs("a restartable sequence was not aborted\n", stderr);
  return 1;
}
