// The user API of vtop.h. It prints the same with and without vtop.
#include "check.h"

#include "vtop.h"
#include <math.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/time.h>

enum { HOT = 300000, THREADS = 4 };

static void spin(long ns) {
  for (long end = now_ns() + ns; now_ns() < end;) {
  }
}

KEEP static void open_phase(void) { vtop_begin("phase"); }
KEEP static void close_phase(void) { vtop_end("phase"); }

static void regions(void) {
  vtop_region solve = vtop_define_region("solve", "Solver");
  for (int i = 0; i < 3; i++) {
    open_phase();
    vtop_enter(solve);
    usleep(2000);
    do_work(10);
    close_phase();
    vtop_leave(solve);
  }
  // One buffer holds several names, and one name lies in several buffers.
  char name[40];
  for (int i = 0; i < 100; i++) {
    snprintf(name, sizeof name, "%.*s", i % 2 ? 16 : 17, "a_name_of_letters");
    VTOP_SCOPE(name);
  }
  char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(mprotect(pages + 4096, 4096, PROT_NONE) == 0);
  for (int i = 0; i < 2; i++) {
    VTOP_SCOPE(strcpy(pages + 4096 - sizeof "phase", "phase"));
  }
  // An end by name finds a region of another group, but not before one of its own.
  vtop_region stage = vtop_define_region("stage", "Solver");
  vtop_enter(stage), vtop_end("stage");
  vtop_begin("stage"), vtop_enter(stage), vtop_end("stage"), vtop_leave(stage);
  vtop_marker("half <way>");
  CALLS(phase, 5), CALLS(solve, 3), CALLS(a_name_of_letter, 50), CALLS(a_name_of_letters, 50);
}

static void *hot_thread(void *number) {
  char name[40];
  snprintf(name, sizeof name, "a worker with a long name %ld", (long)number);
  vtop_name_thread(name);
  for (long i = 0; i < HOT; i++) {
    VTOP_SCOPE("outer");
    VTOP_SCOPE("inner");
    work(i);
  }
  CALLS(outer, HOT), CALLS(inner, HOT), CALLS(work, HOT);
  return NULL;
}

static void on_threads(void *(*body)(void *)) {
  pthread_t threads[THREADS];
  for (long i = 0; i < THREADS; i++)
    threads[i] = start_thread(body, (void *)i);
  for (int i = 0; i < THREADS; i++)
    join(threads[i]);
}

static void threads(void) { on_threads(hot_thread); }

static void forks(void) {
  vtop_level level = vtop_define_level("generation", NULL, NULL);
  vtop_sample(level, 0);
  vtop_begin("family");
  pid_t child = fork();
  vtop_begin("both");
  vtop_end("both");
  vtop_end("family");
  vtop_sample(level, child ? 1 : 2);
  if (child == 0)
    _exit(0);
  wait_for_success(child);
  CALLS(family, 1), CALLS(both, 2);
}

KEEP static void descend(int depth) {
  VTOP_SCOPE("level");
  if (depth > 1)
    descend(depth - 1);
}

static jmp_buf back;
KEEP static void jump_back(void) { vtop_begin("jumped"), longjmp(back, 1); }

static void deep(void) {
  descend(1000);
  if (!setjmp(back))
    jump_back();
  vtop_end("jumped");
  VTOP_SCOPE("after");
  COUNTED(level, 1000), CALLS(descend, 1000), CALLS(jumped, 1), CALLS(after, 1);
}

static void *go_on(void *task) {
  vtop_task_run(task);
  usleep(5000);
  vtop_task child;
  for (int i = 0; i < 7; i++) {
    vtop_task_create(&child, "child", NULL);
    vtop_task_run(&child);
    vtop_task_end(&child);
  }
  vtop_task_end(task);
  return NULL;
}

static void tasks(void) {
  VTOP_SCOPE("plan");
  vtop_task wanderer, hot;
  vtop_task_create(&wanderer, "wanderer", NULL);
  vtop_task_run(&wanderer);
  usleep(5000);
  vtop_task_yield(&wanderer);
  vtop_begin("between"), usleep(20000), vtop_end("between");
  join(start_thread(go_on, &wanderer));
  for (long i = 0; i < HOT; i++) {
    vtop_task_create(&hot, "hot", &wanderer);
    for (int part = 0; part < 3; part++) {
      vtop_task_run(&hot);
      part < 2 ? vtop_task_yield(&hot) : vtop_task_end(&hot);
    }
  }
  CALLS(wanderer, 1), CALLS(child, 7), CALLS(hot, HOT);
}

KEEP static void *count(void *number) {
  vtop_level queue = vtop_define_level("queue", "jobs", "Scheduler");
  vtop_sum items = vtop_define_sum("items", NULL, NULL);
  for (long i = 0; i < HOT; i++) {
    vtop_sample(queue, i == 123457 && number ? -5 : i);
    vtop_add(items, 3);
  }
  return NULL;
}

static void counters(void) {
  on_threads(count);
  vtop_sample(vtop_define_level("queue", "jobs", "Scheduler"), 17);
  // The name of one of vtop's own.
  vtop_sample(vtop_define_level("page-faults", NULL, NULL), 0.5);
  for (int i = 0; i < 2100; i++) {
    char name[20];
    snprintf(name, sizeof name, "many-%d", i);
    vtop_sample(vtop_define_level(name, NULL, NULL), i);
  }
  vtop_sent(100, 1), vtop_sent(300, 0), vtop_received(100, 1);
  CALLS(count, THREADS);
}

// The collector is stopped meanwhile, so the ring fills.
static void flood(void) {
  puts("ready"), fflush(stdout);
  getchar();
  vtop_level queue = vtop_define_level("queue", NULL, NULL);
  for (long i = 0; i < HOT; i++)
    vtop_marker("flood"), vtop_sample(queue, i);
  puts("done"), fflush(stdout);
  getchar();
  raise(SIGKILL);
}

KEEP static void turn_off(void) { vtop_thread_off(); }

static void control(void) {
  int has_vtop = vtop_is_tracing();
  vtop_level level = vtop_define_level("level", NULL, NULL);
  for (int is_thread = 0; is_thread < 2; is_thread++) {
    vtop_begin("across");
    is_thread ? turn_off() : vtop_pause();
    REQUIRE(!vtop_is_tracing());
    vtop_end("across");
    vtop_begin("unseen");
    vtop_sample(level, 100);
    for (long i = 0; i < 1000; i++)
      work(i);
    pid_t child = fork();
    if (child == 0)
      _exit(0);
    wait_for_success(child);
    if (is_thread)
      join(start_thread(working_thread, NULL));
    work(0);
    is_thread ? vtop_thread_on() : vtop_resume();
    REQUIRE(vtop_is_tracing() == has_vtop);
    vtop_end("unseen");
    vtop_sample(level, 1);
    do_work(5);
  }
  CALLS(across, 2), CALLS(turn_off, 1);
}

static void starts_paused(void) {
  work(0);
  vtop_resume();
  do_work(3);
}

static void profile(void) {
  vtop_profile it = {.calls = 77};
  REQUIRE(!vtop_read("no such name", &it) && it.calls == 77);
  vtop_level level = vtop_define_level("level", NULL, NULL);
  for (int round = 0; round < 3; round++) {
    for (int i = 0; i < 4; i++) {
      VTOP_SCOPE("step");
      spin(100000);
      work(i);
    }
    for (int i = 0; i < 50000; i++)
      vtop_sample(level, round * 10 + i % 2);
    if (!vtop_is_tracing())
      continue;
    REQUIRE(vtop_read("step", &it) && it.calls == 4 && !it.is_counter);
    REQUIRE(it.min > 90000 && it.max >= it.min && it.total >= it.max + 3 * it.min - 1000);
    REQUIRE(vtop_read("level", &it) && it.is_counter && it.calls == 50000);
    REQUIRE(it.min == round * 10 && it.max == it.min + 1 && it.total == 50000 * it.min + 25000);
    REQUIRE(vtop_read("work", &it) && it.calls == (round == 1 ? 8 : 4));
    round ? vtop_reset_all() : (vtop_reset("step"), vtop_reset("level"));
    REQUIRE(vtop_read("step", &it) && it.calls == 0 && it.total == 0);
  }
  CALLS(step, 12);
}

static void misuse(void) {
  VTOP_SCOPE("sound");
  vtop_task task = {{0}}, junk;
  memset(&junk, 0xab, sizeof junk);
  for (int i = 0; i < 100000; i++) {
    errno = 7;
    vtop_end("never begun");
    vtop_begin(NULL), vtop_end(NULL), vtop_begin(""), vtop_marker(NULL), vtop_name_thread(NULL);
    vtop_reset(NULL), vtop_read(NULL, NULL);
    vtop_enter(123456), vtop_leave(-1), vtop_sample(vtop_define_region("region", NULL), 1);
    vtop_sample(vtop_define_level("level", NULL, NULL), NAN);
    vtop_task_run(NULL), vtop_task_run(&junk), vtop_task_create(NULL, "task", &junk);
    vtop_task_create(&task, "task", &junk), vtop_task_yield(&task), vtop_task_end(&task);
    vtop_thread_on();
    REQUIRE(errno == 7);
  }
  CALLS(sound, 1);
}

static volatile long handled;
static vtop_sum ticks;

static void handle(int signal) {
  VTOP_SCOPE("handler");
  vtop_add(ticks, signal == SIGALRM);
  handled++;
}

static void signals(void) {
  ticks = vtop_define_sum("ticks", NULL, NULL);
  signal(SIGALRM, handle);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
  long rounds = 0;
  for (; handled < 500; rounds++) {
    VTOP_SCOPE("interrupted");
    vtop_add(ticks, 1);
  }
  signal(SIGALRM, SIG_IGN);
  CALLS(handler, handled), CALLS(interrupted, rounds);
}

int main(int argc, char **argv) {
  SCENARIO(regions);
  SCENARIO(threads);
  SCENARIO(forks);
  SCENARIO(deep);
  SCENARIO(tasks);
  SCENARIO(counters);
  SCENARIO(flood);
  SCENARIO(control);
  SCENARIO(starts_paused);
  SCENARIO(profile);
  SCENARIO(misuse);
  SCENARIO(signals);
  return 2;
}
