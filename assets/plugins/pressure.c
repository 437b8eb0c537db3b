// A counter plugin for the kernel's pressure stall information: the share of time in which some
// task of this machine waits for a CPU, for memory or for I/O. It shows when a run is slow because
// of its neighbours.
//
//   cc -O2 -shared -fPIC -pthread -I"$(vtop include-path)" -o libPressure.so pressure.c
//   LD_LIBRARY_PATH=$PWD vtop --plugins 'Pressure_*' ./app
#define _GNU_SOURCE
#include <fnmatch.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "vt_plugin_cntr.h"

enum { METRICS = 3, PERIOD_NS = 100000000 };

static struct metric {
  const char *name, *file;
  void *token;
  int32_t (*callback)(void *, vt_plugin_cntr_timevalue);
  double stalled_us, read_at_us;
} metrics[METRICS] = {{.name = "cpu-pressure", .file = "cpu"},
                      {.name = "memory-pressure", .file = "memory"},
                      {.name = "io-pressure", .file = "io"}};

static uint64_t (*now)(void);
static pthread_t reader;
static int is_reading;
static sem_t stop;

// Returns the percentage since the last reading, or a negative number.
static double read_share(struct metric *metric) {
  const char *directory = getenv("PRESSURE_DIRECTORY");
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", directory ? directory : "/proc/pressure", metric->file);
  FILE *file = fopen(path, "re");
  if (!file)
    return -1;
  double stalled_us;
  int fields = fscanf(file, "some avg10=%*s avg60=%*s avg300=%*s total=%lf", &stalled_us);
  fclose(file);
  if (fields != 1)
    return -1;
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  double at_us = time.tv_sec * 1e6 + time.tv_nsec / 1e3;
  double share = 100 * (stalled_us - metric->stalled_us) / (at_us - metric->read_at_us);
  metric->stalled_us = stalled_us;
  metric->read_at_us = at_us;
  return share < 100 ? share : 100;
}

static void *read_until_stopped(void *unused) {
  for (int is_last = 0; !is_last;) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += (until.tv_nsec + PERIOD_NS) / 1000000000;
    until.tv_nsec = (until.tv_nsec + PERIOD_NS) % 1000000000;
    is_last = sem_clockwait(&stop, CLOCK_MONOTONIC, &until) == 0;
    for (struct metric *metric = metrics; metric < metrics + METRICS; metric++) {
      double share = metric->callback ? read_share(metric) : -1;
      vt_plugin_cntr_timevalue sample = {now(), 0};
      memcpy(&sample.value, &share, sizeof share);
      if (share >= 0)
        metric->callback(metric->token, sample);
    }
  }
  return unused;
}

static int32_t init(void) { return read_share(&metrics[0]) < 0 || sem_init(&stop, 0, 0); }

static vt_plugin_cntr_metric_info *get_event_info(char *pattern) {
  vt_plugin_cntr_metric_info *list = calloc(METRICS + 1, sizeof *list), *next = list;
  for (int id = 0; list && id < METRICS; id++)
    if (fnmatch(pattern, metrics[id].file, 0) == 0)
      *next++ = (vt_plugin_cntr_metric_info){strdup(metrics[id].name), "%",
                                             VT_PLUGIN_CNTR_ABS | VT_PLUGIN_CNTR_LAST |
                                                 VT_PLUGIN_CNTR_DOUBLE};
  return list;
}

static int32_t add_counter(char *name) {
  for (int id = 0; id < METRICS; id++)
    if (strcmp(name, metrics[id].name) == 0)
      return read_share(&metrics[id]) < 0 ? -1 : id;
  return -1;
}

static int32_t set_callback_function(void *token, int32_t id,
                                     int32_t (*callback)(void *, vt_plugin_cntr_timevalue)) {
  metrics[id].token = token;
  metrics[id].callback = callback;
  return 0;
}

// One thread serves all counters, which have been added by now. It takes no signal.
static int32_t enable_counter(int32_t id) {
  (void)id;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  is_reading = is_reading || pthread_create(&reader, NULL, read_until_stopped, NULL) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return !is_reading;
}

static int32_t is_thread_registered(void) {
  return is_reading && pthread_equal(pthread_self(), reader);
}

static void set_clock(uint64_t (*clock)(void)) { now = clock; }

static void finalize(void) {
  if (is_reading && sem_post(&stop) == 0)
    pthread_join(reader, NULL);
}

vt_plugin_cntr_info get_info(void) {
  return (vt_plugin_cntr_info){.vt_plugin_cntr_version = VT_PLUGIN_CNTR_VERSION,
                               .run_per = VT_PLUGIN_CNTR_PER_HOST,
                               .synch = VT_PLUGIN_CNTR_ASYNCH_CALLBACK,
                               .init = init,
                               .get_event_info = get_event_info,
                               .add_counter = add_counter,
                               .enable_counter = enable_counter,
                               .is_thread_registered = is_thread_registered,
                               .set_pform_wtime_function = set_clock,
                               .set_callback_function = set_callback_function,
                               .finalize = finalize};
}
