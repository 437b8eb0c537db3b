// States that attaching must leave as they are. Each scenario prints its pid once it is in its
// state, and checks that at the next line of stdin. Then it answers lines as `steps.c` does.
#include "check.h"
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <sys/epoll.h>

// Neither of these allocates.
static void answer(void) {
  char text[16];
  int length = snprintf(text, sizeof text, "%d\n", getpid());
  REQUIRE(write(1, text, length) == length);
}

static int next_line(void) {
  for (char letter; read(0, &letter, 1) == 1;)
    if (letter == '\n')
      return 1;
  return 0;
}

static void converse(void) {
  answer();
  REQUIRE(next_line());
}

static void pending_message(void) {
  REQUIRE(!dlopen("not-there.so", RTLD_NOW));
  converse();
  const char *message = dlerror();
  REQUIRE(message && strstr(message, "not-there.so") && !dlerror());
}

static void fetched_message(void) {
  REQUIRE(!dlopen("not-there.so", RTLD_NOW));
  const char *message = dlerror(), *copy = strdup(message);
  converse();
  REQUIRE(!strcmp(message, copy) && !dlerror());
}

static ssize_t print_slowly(void *is_done, const char *text, size_t length) {
  if (!(*(int *)is_done)++)
    converse();
  return text ? length : 0;
}

// glibc prints these figures with the lock in hand.
static void *hold_allocator(void *unused) {
  int is_done = 0;
  FILE *usual = stderr;
  stderr = fopencookie(&is_done, "w", (cookie_io_functions_t){.write = print_slowly});
  setvbuf(stderr, NULL, _IONBF, 0);
  malloc_stats();
  stderr = usual;
  return unused;
}

static int visit_slowly(struct dl_phdr_info *module, size_t size, void *unused) {
  converse();
  return module || size || unused;
}

static void *hold_loader(void *unused) {
  dl_iterate_phdr(visit_slowly, NULL);
  return unused;
}

static pthread_mutex_t own_lock = PTHREAD_MUTEX_INITIALIZER;

#ifdef OWN_ALLOCATOR
extern void *__libc_malloc(size_t);
void *malloc(size_t size) {
  pthread_mutex_lock(&own_lock);
  void *block = __libc_malloc(size);
  pthread_mutex_unlock(&own_lock);
  return block;
}
#endif

static void *hold_own_allocator(void *unused) {
  pthread_mutex_lock(&own_lock);
  converse();
  pthread_mutex_unlock(&own_lock);
  return unused;
}

static void *load_library(void *unused) {
  REQUIRE(dlopen("libm.so.6", RTLD_NOW));
  return unused;
}

static void lock_up(void *(*hold)(void *)) {
  mallopt(M_ARENA_MAX, 1);
  join(start_thread(hold, NULL));
  join(start_thread(load_library, NULL));
}

enum { WAIT_SECONDS = 1000, WAITERS = 4 };

static void *wait_for_events(void *unused) {
  struct epoll_event event;
  REQUIRE(epoll_pwait(epoll_create1(0), &event, 1, WAIT_SECONDS * 1000, NULL) > 0);
  return unused;
}

static void *wait_for_signal(void *unused) {
  sigset_t none;
  sigemptyset(&none);
  static const struct timespec time = {WAIT_SECONDS, 0};
  REQUIRE(sigtimedwait(&none, NULL, &time) > 0);
  return unused;
}

static void timeouts(void) {
  for (int i = 0; i < WAITERS; i++) {
    start_thread(wait_for_events, NULL);
    start_thread(wait_for_signal, NULL);
  }
  converse();
}

static void locked_allocator(void) { lock_up(hold_allocator); }
static void locked_loader(void) { lock_up(hold_loader); }
static void locked_own_allocator(void) { lock_up(hold_own_allocator); }

static int enter(int argc, char **argv) {
  SCENARIO(pending_message);
  SCENARIO(fetched_message);
  SCENARIO(locked_allocator);
  SCENARIO(locked_loader);
  SCENARIO(locked_own_allocator);
  SCENARIO(timeouts);
  return 1;
}

int main(int argc, char **argv) {
  REQUIRE(enter(argc, argv) == 0);
  for (answer(); next_line(); answer())
    work(1);
}
