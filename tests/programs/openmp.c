// OpenMP's constructs with known counts and times. Each scenario is for two threads.
#include "check.h"

#include <omp.h>

// States how often a construct is entered that is so many lines from here.
#define AT_LINE(lines, kind, count)                                                                \
  dprintf(2, "calls %ld omp %s openmp.c:%d\n", (long)(count), kind, __LINE__ + (lines))
// The same for all constructs of a kind: compilers differ on the lines of some.
#define IN_ALL(kind, count) dprintf(2, "total %ld omp %s\n", (long)(count), kind)

enum { THREADS = 2, ROUNDS = 300, MS = 1000000 };

static void constructs(void) {
  long sum = 0, last = -1;
  omp_lock_t lock;
  omp_nest_lock_t nestable;
  omp_init_lock(&lock);
  omp_init_nest_lock(&nestable);
  for (int round = 0; round < ROUNDS / 10; round++) {
#pragma omp parallel num_threads(THREADS)
    {
#pragma omp for schedule(dynamic) nowait
      for (int i = 0; i < 10; i++)
        work(i);
#pragma omp for schedule(runtime) nowait
      for (unsigned long long i = 0; i < (unsigned long long)round + 1; i++)
        work(i);
#pragma omp barrier
#pragma omp critical
      sum++;
#pragma omp barrier
      omp_set_lock(&lock);
      sum++;
      omp_unset_lock(&lock);
      work(0);
      omp_set_nest_lock(&nestable);
      omp_set_nest_lock(&nestable);
      omp_unset_nest_lock(&nestable);
      omp_unset_nest_lock(&nestable);
    }
  }
  AT_LINE(-22, "parallel", ROUNDS / 10 * THREADS);
  AT_LINE(-23, "join", ROUNDS / 10);
  AT_LINE(-12, "lock", ROUNDS / 10 * THREADS);
  IN_ALL("critical", ROUNDS / 10 * THREADS);
  IN_ALL("barrier", ROUNDS / 10 * THREADS * 2);
  IN_ALL("lock", ROUNDS / 10 * THREADS * 3);
  IN_ALL("for", ROUNDS / 10 * THREADS * 2 + THREADS * 2);
  IN_ALL("ordered", 8);

  AT_LINE(1, "parallel", THREADS);
#pragma omp parallel for schedule(guided) num_threads(THREADS)
  for (int i = 0; i < 100; i++)
    work(i);
#pragma omp parallel for ordered schedule(dynamic) num_threads(THREADS)
  for (int i = 0; i < 8; i++) {
#pragma omp ordered
    REQUIRE(++last == i);
  }
  printf("%ld %ld\n", sum, last);
}

KEEP static long fibonacci(int n) {
  long a, b;
  if (n < 2)
    return n;
#pragma omp task shared(a)
  a = fibonacci(n - 1);
#pragma omp task shared(b) if (n > 4)
  b = fibonacci(n - 2);
#pragma omp taskwait
  return a + b;
}

KEEP static void chain(int depth) {
  if (depth > 0) {
#pragma omp task
    chain(depth - 1);
#pragma omp taskwait
  }
  OPAQUE(depth);
}

static void tasks(void) {
  // The calls of fibonacci(20) that are no leaves, and more links than open regions are kept.
  enum { INNER = 10945, LINKS = 200 };
  AT_LINE(-20, "task", INNER);
  AT_LINE(-19, "task", INNER);
  IN_ALL("task", 2 * INNER + LINKS + 16 + 5);
  IN_ALL("taskwait", INNER + LINKS);
  long result = 0, parts[16] = {0};
#pragma omp parallel num_threads(THREADS)
#pragma omp single
  {
    result = fibonacci(20);
    chain(LINKS);
#pragma omp taskloop num_tasks(16)
    for (int i = 0; i < 16; i++)
      parts[i] = i;
    for (int i = 0; i < 5; i++) {
#pragma omp task untied firstprivate(i) depend(inout : result)
      {
        result += i;
#pragma omp taskyield
        result += parts[i];
      }
    }
  }
  printf("%ld\n", result);
}

// It ends with a jump into the runtime, where the compiler can make one.
KEEP static void inner_region(void) {
#pragma omp parallel num_threads(THREADS)
  work(1);
}

static void nested(void) {
  AT_LINE(-5, "parallel", 5 * THREADS * THREADS + 1);
  omp_set_max_active_levels(2);
  for (int round = 0; round < 5; round++) {
    AT_LINE(1, "parallel", THREADS);
#pragma omp parallel num_threads(THREADS)
    inner_region();
  }
  omp_set_max_active_levels(0);
  inner_region();
  CALLS(work, 5 * THREADS * THREADS + 1);
}

// GCC's runtime cannot start threads in a child once the parent has some, so the child comes first.
static void forks(void) {
  omp_set_max_active_levels(0);
  inner_region();
  omp_set_max_active_levels(1);
  pid_t child = fork();
  inner_region();
  if (child == 0)
    _exit(0);
  wait_for_success(child);
  AT_LINE(-27, "parallel", 1 + 2 * THREADS);
}

static void busy_for(long ns) {
  for (long end = now_ns() + ns; now_ns() < end;)
    ;
}

// Each thread says for how long it has run the program's own code.
static void state_work(long ns) { dprintf(2, "worked %ld\n", ns); }

// The second thread works half as long as the first, which then goes on alone.
static void rounds_of(long rounds, long ns) {
  long worked[THREADS][16] = {{0}};
  for (long round = 0; round < rounds; round++) {
#pragma omp parallel num_threads(THREADS)
    for (int phase = 0; phase < 2; phase++) {
      long start = now_ns();
      busy_for(ns / (omp_get_thread_num() + 1));
      worked[omp_get_thread_num()][0] += now_ns() - start;
      if (phase == 0) {
#pragma omp barrier
      }
    }
    long start = now_ns();
    busy_for(ns);
    worked[0][1] += now_ns() - start;
  }
  state_work(worked[0][0]);
  state_work(worked[1][0]);
  state_work(worked[0][1]);
}

static void coarse(void) { rounds_of(10, 35 * MS); }

static void fine(void) { rounds_of(50000, 10000); }

// A test of a lock that fails is no wait.
static void tested_lock(void) {
  omp_lock_t lock;
  omp_init_lock(&lock);
  omp_set_lock(&lock);
  REQUIRE(!omp_test_lock(&lock));
  busy_for(300 * MS);
  AT_LINE(-3, "lock", 1);
}

// One thread makes short tasks, and the other runs them from its barrier.
static void producer(void) {
  static long worked[THREADS][16];
#pragma omp parallel num_threads(THREADS)
#pragma omp single
  for (int i = 0; i < 200000; i++) {
#pragma omp task
    {
      long start = now_ns();
      busy_for(10000);
      worked[omp_get_thread_num()][0] += now_ns() - start;
    }
  }
  state_work(worked[0][0]);
  state_work(worked[1][0]);
}

// The entry points with the most arguments, and those that read or write a body's data.
static void rarities(void) {
  long sum = 0, links[20] = {0};
#pragma omp parallel sections num_threads(THREADS)
  {
#pragma omp section
    work(1);
#pragma omp section
    work(2);
  }
#pragma omp parallel num_threads(THREADS) reduction(task, + : sum)
  {
#pragma omp task in_reduction(+ : sum)
    sum += 100;
#pragma omp for ordered(1) schedule(dynamic)
    for (int i = 1; i < 20; i++) {
#pragma omp ordered depend(sink : i - 1)
      links[i] = links[i - 1] + 1;
#pragma omp ordered depend(source)
    }
  }
#pragma omp parallel num_threads(THREADS)
#pragma omp single
  {
#pragma omp taskloop reduction(+ : sum) num_tasks(4)
    for (unsigned long long i = 7; i < (unsigned long long)links[19] * 3; i += 3)
      sum += i;
    omp_event_handle_t event;
#pragma omp task detach(event)
    work(3);
    omp_fulfill_event(event);
#pragma omp taskwait
  }
  printf("%ld %ld\n", sum, links[19]);
  CALLS(work, 3);
  IN_ALL("parallel", 3 * THREADS);
  IN_ALL("sections", THREADS);
  IN_ALL("for", THREADS);
  IN_ALL("task", THREADS + 4 + 1);
}

int main(int argc, char **argv) {
  SCENARIO(constructs);
  SCENARIO(tasks);
  SCENARIO(nested);
  SCENARIO(forks);
  SCENARIO(coarse);
  SCENARIO(fine);
  SCENARIO(tested_lock);
  SCENARIO(producer);
  SCENARIO(rarities);
  return 2;
}
