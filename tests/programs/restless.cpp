// Threads that allocate, throw, sleep, load a library, fork and start threads, and check every
// result. It prints its pid, and answers each line of stdin once all of them have done more work.
//
// The first argument is the library. With a second, `epoll_wait` and `sigtimedwait` may be
// interrupted: nothing can hide a stop from them if the tracer dies in the middle of it.
#include "check.h"
#include <atomic>
#include <dlfcn.h>
#include <poll.h>
#include <stdexcept>
#include <string>
#include <sys/epoll.h>
#include <thread>
#include <vector>

static const char *library;
static bool tracer_may_die;
static std::atomic<long> signals;
static const long MILLISECOND = 1000000;

KEEP static void nap(long ns) {
  long began = now_ns();
  struct timespec time = {0, ns};
  REQUIRE(nanosleep(&time, nullptr) == 0 && now_ns() - began >= ns);
}

KEEP static void allocates() {
  std::vector<std::string> texts;
  for (size_t size = 1; size < 4000; size += 13)
    texts.emplace_back(size, (char)size);
  for (auto &text : texts)
    REQUIRE(text.back() == (char)text.size());
}

KEEP static void descend(int depth) {
  std::string held(40, 'x');
  if (depth == 0)
    throw std::runtime_error(held);
  if (depth > 0)
    descend(depth - 1);
}

KEEP static void throws() {
  for (int depth = 0; depth < 12; depth++)
    try {
      descend(depth);
      REQUIRE(false);
    } catch (const std::runtime_error &error) {
      REQUIRE(strlen(error.what()) == 40);
    }
}

KEEP static void sleeps() { nap(40 * MILLISECOND); }
KEEP static void polls() { REQUIRE(poll(nullptr, 0, 30) == 0); }

KEEP static void waits_for_events() {
  static int events = epoll_create1(0);
  struct epoll_event event;
  long began = now_ns(), found = epoll_wait(events, &event, 1, 20);
  REQUIRE(found == 0 ? now_ns() - began >= 20 * MILLISECOND : tracer_may_die && errno == EINTR);
}

KEEP static void waits_for_signal() {
  sigset_t none;
  sigemptyset(&none);
  struct timespec time = {0, 20 * MILLISECOND};
  long began = now_ns();
  REQUIRE(sigtimedwait(&none, nullptr, &time) < 0);
  REQUIRE(errno == EAGAIN ? now_ns() - began >= 20 * MILLISECOND : tracer_may_die);
}

// A child of `fork` could not load a library if another thread had been doing so.
KEEP static void loads_and_forks() {
  void *loaded = dlopen(library, RTLD_NOW);
  REQUIRE(loaded && !strcmp(((const char *(*)())dlsym(loaded, "who"))(), "one"));
  REQUIRE(dlclose(loaded) == 0);
  pid_t child = fork();
  if (child == 0)
    _exit(work(1) - 4);
  wait_for_success(child);
  nap(10 * MILLISECOND);
}

KEEP static void starts_thread() { std::thread(allocates).join(); }

// Small functions, whose time is spent in the very bytes that a patch displaces.
KEEP static long twice(long (*function)(long), long value) { return function(value) * 2; }
KEEP static long wrapped(long value) { return work(value) + 1; }
KEEP static long length(const char *text) {
  const char *end = text;
  while (*end++)
    OPAQUE(end);
  return end - text - 1;
}

KEEP static void computes() {
  double sum = 0;
  errno = EDOM;
  for (long i = 0; i < 10000; i++) {
    REQUIRE(twice(wrapped, i) == i * 6 + 4 && length("restless") == 8);
    sum += i * 0.5;
  }
  REQUIRE(sum == 24997500 && *(volatile int *)&errno == EDOM);
}

// It is interrupted there, and stays in the handler for most of the time.
KEEP static void is_interrupted() {
  static timer_t timer = [] {
    struct sigevent event = {};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGUSR1;
    event._sigev_un._tid = gettid();
    timer_t made;
    REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &made) == 0);
    return made;
  }();
  long before = signals;
  struct itimerspec soon = {{0, 0}, {0, 100000}};
  REQUIRE(timer_settime(timer, 0, &soon, nullptr) == 0);
  while (signals == before)
    computes();
}

static void handle(int) {
  nap(5 * MILLISECOND);
  signals++;
}

static void (*const CHORES[])() = {
    allocates,        throws,          sleeps,        polls,    waits_for_events,
    waits_for_signal, loads_and_forks, starts_thread, computes, is_interrupted};
static const size_t THREADS = sizeof CHORES / sizeof *CHORES;
static std::atomic<long> rounds[THREADS];
static std::atomic<bool> is_over;

int main(int argc, char **argv) {
  library = argv[1];
  tracer_may_die = argc > 2;
  signal(SIGUSR1, handle);
  std::vector<std::thread> threads;
  for (size_t i = 0; i < THREADS; i++)
    threads.emplace_back([i] {
      for (; !is_over; rounds[i]++) {
        CHORES[i]();
        nap(MILLISECOND / 2);
      }
    });
  char line[64];
  while (dprintf(1, "%d\n", getpid()) > 0 && fgets(line, sizeof line, stdin)) {
    std::vector<long> before(rounds, rounds + THREADS);
    for (size_t i = 0; i < THREADS; i++)
      while (rounds[i] < before[i] + 2)
        nap(MILLISECOND);
  }
  is_over = true;
  for (auto &thread : threads)
    thread.join();
}
