// Two threads that fault in the same pages and run the same instructions in every run.
#include "check.h"
#include <sys/mman.h>

enum { PAGES = 25000, PAGE_BYTES = 4096 };

KEEP static void *touch_pages(void *unused) {
  char *pages = mmap(NULL, PAGES * PAGE_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  madvise(pages, PAGES * PAGE_BYTES, MADV_NOHUGEPAGE);
  for (long page = 0; page < PAGES; page++) {
    pages[page * PAGE_BYTES] = 1;
    for (long i = 0; i < 20000; i++)
      OPAQUE(i);
  }
  return unused;
}

int main(void) {
  pthread_t thread = start_thread(touch_pages, NULL);
  touch_pages(NULL);
  join(thread);
}
