// A program that knows only the declarations of APEX's C API, and no header of vtop's.
#include "check.h"

#include <float.h>
#include <stdbool.h>

enum type { ADDRESS, NAME };
struct profile {
  double calls, stops, accumulated, inclusive, sum_squares, minimum, maximum;
  int type;
  double papi_metrics[8], allocations, frees, bytes_allocated, bytes_freed;
  int times_reset;
  size_t num_threads;
  bool throttled;
};
int apex_init(const char *, uint64_t, uint64_t);
void apex_finalize(void), apex_cleanup(void), apex_exit_thread(void), apex_set_state(int);
const char *apex_dump(bool), *apex_version(void);
void *apex_start(enum type, const void *), *apex_resume(enum type, const void *);
void apex_stop(void *), apex_yield(void *), apex_reset(enum type, const void *);
void apex_sample_value(const char *, double), apex_register_thread(const char *);
struct profile *apex_get_profile(enum type, const void *);
void apex_send(uint64_t, uint64_t, uint64_t), apex_recv(uint64_t, uint64_t, uint64_t, uint64_t);
void apex_new_task(enum type, const void *, uint64_t);
uint64_t apex_hardware_concurrency(void);
int apex_register_custom_event(const char *);
void *apex_register_policy(int, void *);

KEEP static void by_address(void) {}

// These two have the names of their timer and their counter.
KEEP static void times_itself(void) { apex_stop(apex_start(ADDRESS, (void *)times_itself)); }
KEEP static void residual(double value) { apex_sample_value("residual", value); }

static void *go_on(void *unused) {
  apex_register_thread("an APEX worker");
  apex_stop(apex_start(NAME, "restarted"));
  apex_stop(apex_resume(NAME, "resumed"));
  apex_exit_thread();
  return unused;
}

int main(void) {
  REQUIRE(apex_init("the main thread", 0, 1) == 0 && apex_init(NULL, 0, 1) == 1);
  REQUIRE(!apex_get_profile(NAME, "step"));
  void *outer = apex_start(NAME, "outer");
  for (int i = 1; i <= 100000; i++) {
    apex_new_task(NAME, "step", i);
    apex_stop(apex_start(NAME, "step"));
    residual(i);
  }
  apex_stop(outer);
  apex_stop(apex_resume(NAME, "outer"));
  apex_yield(apex_start(NAME, "restarted"));
  apex_yield(apex_start(NAME, "resumed"));
  join(start_thread(go_on, NULL));
  apex_stop(apex_start(ADDRESS, (void *)by_address));
  apex_stop(apex_start(ADDRESS, (void *)0x1234));
  apex_stop(NULL), apex_set_state(0), apex_send(0, 8, 1), apex_recv(0, 16, 1, 0);

  struct profile *it = apex_get_profile(NAME, "step");
  REQUIRE(it->calls == 100000 && it->type == 0 && it->accumulated > 0 && it->num_threads == 1);
  REQUIRE(apex_get_profile(ADDRESS, (void *)by_address)->calls == 1);
  times_itself();
  REQUIRE(apex_get_profile(ADDRESS, (void *)times_itself)->calls == 1);
  it = apex_get_profile(NAME, "residual");
  REQUIRE(it->type == 1 && it->calls == 100000 && it->minimum == 1 && it->maximum == 100000);
  REQUIRE(it->accumulated == 5000050000 && it->sum_squares == 333338333350000);
  apex_reset(NAME, "residual");
  REQUIRE(apex_get_profile(NAME, "residual") == it && it->calls == 0 && it->minimum == DBL_MAX);
  REQUIRE(it->times_reset == 1 && apex_get_profile(NAME, "step")->calls == 100000);
  usleep(10000);
  double rate = apex_get_profile(NAME, "APEX Idle Rate")->accumulated;
  REQUIRE(rate >= 0 && rate < 1 && apex_get_profile(NAME, "APEX Non-Idle")->accumulated > 0);
  char *text = (char *)apex_dump(true);
  REQUIRE(strstr(text, "APEX MAIN") && apex_get_profile(NAME, "step")->calls == 0);
  free(text);
  REQUIRE(strstr(apex_version(), "vtop") && apex_hardware_concurrency() > 0);
  REQUIRE(apex_register_custom_event("mine") == 15 && !apex_register_policy(15, NULL));
  apex_finalize();
  REQUIRE(!apex_start(NAME, "step"));
  apex_cleanup();
  CALLS(step, 100000), CALLS(outer, 1), CALLS(restarted, 1), CALLS(resumed, 1);
  CALLS(by_address, 1), CALLS(0x000000001234, 1), CALLS(APEX MAIN, 1);
}
