// `heap SCENARIO N` allocates in amounts that grow with N, so that two runs differ by known
// figures.
#include "check.h"
#include <malloc.h>
#include <new>

static long rounds;

template <class Block> static Block *kept(Block *block) {
  OPAQUE(block);
  return block;
}

// Each round has 10 allocations of 1,000 bytes in all, and frees them.
KEEP static void churn(void) {
  for (long i = 0; i < rounds; i++) {
    void *aligned, *none = kept<void>(nullptr);
    REQUIRE(posix_memalign(&aligned, 64, 100) == 0);
    free(aligned);
    free(kept(malloc(100)));
    free(kept(calloc(10, 10)));
    free(kept(memalign(8, 100)));
    free(kept(aligned_alloc(128, 128)));
    free(kept(realloc(kept(realloc(none, 72)), 200)));
    free(kept<void>(nullptr));
    delete[] kept(new char[100]);
    delete[] kept(new (std::nothrow) char[36]);
    operator delete(kept(operator new(64, std::align_val_t(64))), std::align_val_t(64));
  }
}

KEEP static void leak_small(void) {
  for (long i = 0; i < rounds; i++)
    kept(new char[256]);
}

KEEP static void *borrow_large(void) { return kept(malloc(rounds * 4096)); }

static void *free_here(void *block) { return free(block), nullptr; }

static void family(void) {
  churn();
  leak_small();
  free(borrow_large());
  CALLS(churn, 1);
}

static void shared(void) {
  leak_small();
  void *inherited = borrow_large();
  pid_t child = fork();
  if (child == 0)
    free(inherited), _exit(0);
  wait_for_success(child);
  join(start_thread(free_here, inherited));
  CALLS(leak_small, 1);
}

static void *fill_cache(void *unused) {
  void *blocks[7];
  for (void *&block : blocks)
    block = kept(malloc(1000));
  for (void *block : blocks)
    free(block);
  return unused;
}

static void threads(void) {
  kept(new char[rounds * 1024]);
  for (long i = 0; i < rounds; i++)
    join(start_thread(fill_cache, nullptr));
  CALLS(fill_cache, rounds);
}

static void refused(void) {
  size_t huge = SIZE_MAX / 4;
  OPAQUE(huge);
  void *block = borrow_large();
  errno = 0;
  REQUIRE(!kept(malloc(huge)) && errno == ENOMEM && !kept(realloc(kept(block), huge)));
  try {
    kept(new char[huge]);
  } catch (const std::bad_alloc &) {
    puts("refused");
  }
  free(block);
  leak_small();
  CALLS(leak_small, 1);
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  rounds = atol(argv[2]);
  SCENARIO(family);
  SCENARIO(shared);
  SCENARIO(threads);
  SCENARIO(refused);
  return 2;
}
