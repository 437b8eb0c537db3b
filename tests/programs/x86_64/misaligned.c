// Calls libc with a misaligned stack, as hand-written and generated code often gets away with.
#include "check.h"

long misaligned(void *a, long b, long c, void *function);
__asm__("misaligned: .cfi_startproc; call *%rcx; ret; .cfi_endproc");

int main(void) {
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  free(malloc(1));
  for (int i = 0; i < 1000; i++) {
    void *block = (void *)misaligned((void *)40, 0, 0, malloc);
    misaligned((void *)misaligned(block, 36, 0, realloc), 0, 0, free);
  }
  misaligned(&mutex, 0, 0, pthread_mutex_lock);
  misaligned(&mutex, 0, 0, pthread_mutex_unlock);
  misaligned((void *)STDOUT_FILENO, (long)"done\n", 5, write);
  CALLS(realloc, 1000);
}
