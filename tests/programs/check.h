// What every C and C++ test program uses. Include it first.
#pragma once
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// A function that stays a function, with each of its calls, at any optimisation level.
#ifdef __clang__
#define KEEP __attribute__((noinline, used))
#else
#define KEEP __attribute__((noipa, used))
#endif

// The compiler can assume nothing about the value, nor drop the code that made it.
#define OPAQUE(value) __asm__ volatile("" : "+r"(value) : : "memory")

// States how often a function was called: see tests/harness/compare.rs.
#define CALLS(name, count) dprintf(2, "calls %ld %s\n", (long)(count), #name)
#define COUNTED(name, count) dprintf(2, "counted %ld %s\n", (long)(count), #name)
#define EXACT_OR_UNCOUNTED(name, count) dprintf(2, "perhaps %ld %s\n", (long)(count), #name)
// For a signal handler, which is not timed on aarch64.
#ifdef __aarch64__
#define HANDLED COUNTED
#else
#define HANDLED CALLS
#endif

#define REQUIRE(condition)                                                                         \
  do {                                                                                             \
    if (!(condition)) {                                                                            \
      dprintf(2, "%s:%d: %s is false (errno %d)\n", __FILE__, __LINE__, #condition, errno);        \
      _exit(99);                                                                                   \
    }                                                                                              \
  } while (0)

// In a `main` with several scenarios: runs the one that the first argument names.
#define SCENARIO(name)                                                                             \
  if (argc > 1 && strcmp(argv[1], #name) == 0)                                                     \
  return name(), 0

// The plain function that most programs count.
KEEP static long work(long value) {
  OPAQUE(value);
  return value * 3 + 1;
}

// Calls `work` and states that it did.
KEEP static void do_work(long count) {
  for (long i = 0; i < count; i++)
    REQUIRE(work(i) == i * 3 + 1);
  CALLS(work, count);
}

static inline void wait_for_success(pid_t child) {
  int status;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static inline pthread_t start_thread(void *(*body)(void *), void *argument) {
  pthread_t thread;
  REQUIRE(pthread_create(&thread, NULL, body, argument) == 0);
  return thread;
}

static inline void *join(pthread_t thread) {
  void *result;
  REQUIRE(pthread_join(thread, &result) == 0);
  return result;
}

static inline void *working_thread(void *unused) {
  do_work(1000);
  return unused;
}

// Works here, on a new thread and in a child: all that a tracer has to set something up for.
static inline void work_everywhere(void) {
  do_work(1000);
  join(start_thread(working_thread, NULL));
  pid_t child = fork();
  if (child == 0) {
    do_work(1000);
    _exit(0);
  }
  wait_for_success(child);
}

static inline long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000L + now.tv_nsec;
}
