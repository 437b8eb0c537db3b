// Waits of every kind. The main thread releases a waiter only once that is asleep.
#include "check.h"
#include <semaphore.h>
#include <setjmp.h>
#include <stdatomic.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, quiet = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t semaphore;
static atomic_int waiter_id;
static long (*waiter)(void);

#define STEP(name, call)                                                                           \
  KEEP static long name(void) {                                                                    \
    long result = call;                                                                            \
    OPAQUE(result);                                                                                \
    return result;                                                                                 \
  }
STEP(lock_mutex, pthread_mutex_lock(&mutex))
STEP(unlock_mutex, pthread_mutex_unlock(&mutex))
STEP(lock_rwlock, pthread_rwlock_rdlock(&rwlock))
STEP(unlock_rwlock, pthread_rwlock_unlock(&rwlock))
STEP(wait_condition, (pthread_mutex_lock(&quiet), pthread_cond_wait(&condition, &quiet)))
STEP(signal_condition, pthread_cond_signal(&condition))
STEP(wait_barrier, pthread_barrier_wait(&barrier))
STEP(open_barrier, pthread_barrier_wait(&barrier))
STEP(wait_semaphore, sem_wait(&semaphore))
STEP(post_semaphore, sem_post(&semaphore))
STEP(read_nothing, read(100, &waiter_id, 1))

static void lock_often(long count) {
  for (long i = 0; i < count; i++) {
    pthread_mutex_lock(&quiet);
    pthread_mutex_unlock(&quiet);
  }
}

static void say_cleaned(void *unused) { printf("cleaned%s\n", (char *)unused); }

static void *wait_once(void *unused) {
  // Enough to be thinned.
  lock_often(waiter == lock_mutex ? 500000 : 1);
  pthread_cleanup_push(say_cleaned, "");
  waiter_id = gettid();
  waiter();
  pthread_cleanup_pop(0);
  return unused;
}

static int is_in_a_wait(int id) {
  char path[64], call[8] = "";
  snprintf(path, sizeof path, "/proc/self/task/%d/syscall", id);
  FILE *file = fopen(path, "r");
  REQUIRE(file && fscanf(file, "%7s", call) == 1 && fclose(file) == 0);
  return strcmp(call, waiter == read_nothing ? "0" : "202") == 0;
}

static pthread_t start_waiting(long (*wait)(void)) {
  waiter = wait, waiter_id = 0;
  pthread_t thread = start_thread(wait_once, NULL);
  while (!waiter_id || !is_in_a_wait(waiter_id))
    usleep(1000);
  return thread;
}

static void hold_up(long (*wait)(void), long (*release)(void), long milliseconds) {
  pthread_t thread = start_waiting(wait);
  usleep(milliseconds * 1000);
  release();
  join(thread);
}

static void waits(void) {
  pthread_mutex_lock(&mutex);
  hold_up(lock_mutex, unlock_mutex, 60);
  pthread_rwlock_wrlock(&rwlock);
  hold_up(lock_rwlock, unlock_rwlock, 20);
  pthread_barrier_init(&barrier, NULL, 2);
  hold_up(wait_barrier, open_barrier, 20);
  sem_init(&semaphore, 0, 0);
  hold_up(wait_semaphore, post_semaphore, 20);
  hold_up(wait_condition, signal_condition, 20);
  CALLS(pthread_rwlock_rdlock, 1);
  CALLS(pthread_cond_wait, 1);
  CALLS(pthread_barrier_wait, 2);
  CALLS(sem_wait, 1);
  CALLS(pthread_join, 5);
}

static void cancelled(void) {
  int ends[2];
  REQUIRE(pipe(ends) == 0 && dup2(ends[0], 100) == 100 && sem_init(&semaphore, 0, 0) == 0);
  long (*const all[])(void) = {read_nothing, wait_semaphore, wait_condition};
  for (int i = 0; i < 3; i++) {
    pthread_t thread = start_waiting(all[i]);
    REQUIRE(pthread_cancel(thread) == 0 && join(thread) == PTHREAD_CANCELED);
  }
  CALLS(sem_wait, 1);
}

static void *lock_and_die(void *unused) { return lock_mutex(), unused; }

static void kinds(void) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex, &attributes);
  join(start_thread(lock_and_die, NULL));
  errno = EDOM;
  REQUIRE(lock_mutex() == EOWNERDEAD && unlock_mutex() == 0);
  REQUIRE(lock_mutex() == ENOTRECOVERABLE && lock_mutex() == ENOTRECOVERABLE);
  mutex = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
  REQUIRE(lock_mutex() == 0 && lock_mutex() == EDEADLK && unlock_mutex() == 0);
  mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  REQUIRE(lock_mutex() == 0 && lock_mutex() == 0 && unlock_mutex() == 0 && unlock_mutex() == 0);
  REQUIRE(unlock_mutex() == EPERM && errno == EDOM);
  CALLS(lock_mutex, 8);
}

static void *fight(void *total) {
  for (int i = 0; i < 100000; i++) {
    pthread_rwlock_wrlock(&rwlock);
    ++*(long *)total;
    pthread_rwlock_unlock(&rwlock);
  }
  return NULL;
}

static void contended(void) {
  long total = 0;
  pthread_t threads[4];
  for (int i = 0; i < 4; i++)
    threads[i] = start_thread(fight, &total);
  for (int i = 0; i < 4; i++)
    join(threads[i]);
  printf("%ld\n", total);
  CALLS(pthread_rwlock_wrlock, total);
}

static void held_long(void) {
  pthread_mutex_lock(&mutex);
  hold_up(lock_mutex, unlock_mutex, 1050);
}

static pthread_mutex_t pair[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};

static void *lock_both(void *first) {
  pthread_mutex_lock(&pair[(long)first]);
  pthread_barrier_wait(&barrier);
  pthread_mutex_lock(&pair[1 - (long)first]);
  return NULL;
}

static void read_for_ever(void) {
  int ends[2];
  REQUIRE(pipe(ends) == 0 && read(ends[0], ends, 1) == 0);
}

// The alarm ends a program that its test has left behind.
static void say_pid(void) { printf("%d\n", getpid()), fflush(stdout), alarm(120); }

static void deadlock(void) {
  say_pid();
  pthread_barrier_init(&barrier, NULL, 2);
  start_thread(lock_both, (void *)0), start_thread(lock_both, (void *)1);
  read_for_ever();
}

static void lone_deadlock(void) { say_pid(), lock_mutex(), lock_mutex(); }

static sigjmp_buf way_out;

static void jump_out(int number) { siglongjmp(way_out, number); }

// Prints for how long it was in `read` at most.
static void interrupted(void) {
  static long began_ns;
  signal(SIGALRM, jump_out);
  began_ns = now_ns();
  if (!sigsetjmp(way_out, 1))
    ualarm(50000, 0), read_for_ever();
  long took_ns = now_ns() - began_ns;
  usleep(200000);
  printf("%ld\n", took_ns);
}

int main(int argc, char **argv) {
  SCENARIO(waits);
  SCENARIO(cancelled);
  SCENARIO(kinds);
  SCENARIO(contended);
  SCENARIO(held_long);
  SCENARIO(deadlock);
  SCENARIO(lone_deadlock);
  SCENARIO(interrupted);
  return 2;
}
