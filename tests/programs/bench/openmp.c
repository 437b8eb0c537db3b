// openmp SHAPE COUNT: runs about so many of one construct on two threads, and prints how many.
#include "../check.h"

#include <omp.h>

static long count;

static void parallel(void) {
  for (long i = 0; i < count; i++) {
#pragma omp parallel num_threads(2)
    __asm__ volatile("");
  }
}

static void barrier(void) {
#pragma omp parallel num_threads(2)
  for (long i = 0; i < count; i++) {
#pragma omp barrier
  }
}

// Splits down to single leaves, so there are two tasks and one taskwait for each.
static long leaves(long number) {
  long left, right;
  if (number == 1)
    return 1;
#pragma omp task shared(left)
  left = leaves(number / 2);
#pragma omp task shared(right)
  right = leaves(number - number / 2);
#pragma omp taskwait
  return left + right;
}

static void task(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
  REQUIRE(leaves(count / 2 + 1) == count / 2 + 1);
}

static void lock(void) {
  omp_lock_t lock;
  omp_init_lock(&lock);
  for (long i = 0; i < count; i++) {
    omp_set_lock(&lock);
    omp_unset_lock(&lock);
  }
}

int main(int argc, char **argv) {
  REQUIRE(argc == 3);
  count = atol(argv[2]);
  printf("%ld\n", count);
  SCENARIO(parallel);
  SCENARIO(barrier);
  SCENARIO(task);
  SCENARIO(lock);
  return 2;
}
