// The program's signals are its own.
#include "check.h"
#include <poll.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/time.h>

static atomic_long handled;

KEEP static void on_timer(int signal) { work(signal), handled++; }

static void work_under_timer(int timer, int signal_number, long wanted) {
  signal(signal_number, on_timer);
  REQUIRE(setitimer(timer, &(struct itimerval){{0, 100}, {0, 100}}, NULL) == 0);
  long calls = 0;
  for (; handled < wanted; calls++) {
    void *block = malloc((size_t)work(calls % 2000));
    OPAQUE(block);
    free(block);
  }
  signal(signal_number, SIG_IGN);
  CALLS(work, calls + handled), HANDLED(on_timer, handled);
}

static void handlers_interrupt_probes_and_malloc(void) {
  work_under_timer(ITIMER_REAL, SIGALRM, 2000);
}

static void its_own_profiling_timer(void) { work_under_timer(ITIMER_PROF, SIGPROF, 20); }

static volatile char *page;

KEEP static void on_fault(int signal, siginfo_t *info, void *context) {
  (void)signal, (void)context;
  REQUIRE(info->si_addr == page && mprotect((void *)page, 1, PROT_READ) == 0);
}

KEEP static char faults_first(volatile char *address) { return *address; }

static void its_own_fault_handler(void) {
  page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
  for (int i = 0; i < 1000; i++)
    REQUIRE(faults_first(page) == 0 && mprotect((void *)page, 1, PROT_NONE) == 0);
  CALLS(faults_first, 1000), HANDLED(on_fault, 1000);
}

// A thread that did not block it would take the signal, and that would end the process.
static void a_signal_that_every_thread_blocks(void) {
  sigset_t set, pending;
  sigemptyset(&set), sigaddset(&set, SIGTERM);
  sigprocmask(SIG_BLOCK, &set, NULL);
  kill(getpid(), SIGTERM);
  work_everywhere();
  REQUIRE(sigpending(&pending) == 0 && sigismember(&pending, SIGTERM));
  REQUIRE(sigwaitinfo(&set, NULL) == SIGTERM);
}

static void no_call_is_interrupted(void) {
  int poller = epoll_create1(0);
  struct epoll_event event;
  signal(SIGCHLD, on_timer);
  for (int i = 0; i < 50; i++) {
    do_work(50000);
    REQUIRE(epoll_wait(poller, &event, 1, 2) == 0 && poll(NULL, 0, 2) == 0 && usleep(2000) == 0);
  }
  REQUIRE(handled == 0 && wait(NULL) == -1 && errno == ECHILD);
}

static void prints_its_dispositions(void) {
  work_everywhere();
  sigset_t blocked;
  stack_t stack;
  sigprocmask(SIG_BLOCK, NULL, &blocked), sigaltstack(NULL, &stack);
  for (int number = 1; number < NSIG; number++) {
    struct sigaction action = {0};
    sigaction(number, NULL, &action);
    printf("%d: %p %d, ", number, (void *)action.sa_handler, sigismember(&blocked, number));
  }
  printf("stack %zu\n", stack.ss_size);
}

// Says that it waits, writes the number of the first signal to a file, then works on.
static void waits_for_a_signal(void) {
  sigset_t set;
  sigfillset(&set), sigdelset(&set, SIGWINCH);
  sigprocmask(SIG_BLOCK, &set, NULL);
  dprintf(1, "%d\n", getpid());
  REQUIRE(creat("waiting", 0600) >= 0);
  int number = sigwaitinfo(&set, NULL);
  dprintf(open("signal", O_WRONLY | O_CREAT, 0600), "%d", number);
  do_work(1000);
}

int main(int argc, char **argv) {
  SCENARIO(handlers_interrupt_probes_and_malloc);
  SCENARIO(its_own_profiling_timer);
  SCENARIO(its_own_fault_handler);
  SCENARIO(a_signal_that_every_thread_blocks);
  SCENARIO(no_call_is_interrupted);
  SCENARIO(prints_its_dispositions);
  SCENARIO(waits_for_a_signal);
  return 2;
}
