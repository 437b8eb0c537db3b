// A counter plugin that knows only the layout of VampirTrace's interface, and no header of vtop's.
// PROBE_KIND and PROBE_SCOPE say what it is, and PROBE_FAULT what goes wrong. It logs its calls.
#include "check.h"

#include <fnmatch.h>

struct metric {
  char *name, *unit;
  uint32_t properties;
};
struct value {
  uint64_t timestamp, value;
};
typedef int32_t callback(void *, struct value);
struct info {
  uint32_t version;
  int32_t (*init)(void);
  struct metric *(*get_event_info)(char *);
  int32_t (*add_counter)(char *), (*enable_counter)(int32_t), (*disable_counter)(int32_t);
  int32_t (*is_thread_registered)(void);
  int32_t run_per, synch;
  uint64_t (*get_current_value)(int32_t);
  void (*set_pform_wtime_function)(uint64_t (*)(void));
  uint64_t (*get_all_values)(int32_t, struct value **);
  int32_t (*set_callback_function)(void *, int32_t, callback *);
  void (*finalize)(void);
  uint64_t reserved[100];
};
enum { SYNCH, EVENT, POST_MORTEM, CALLBACK };
// More than a ring holds.
enum { VALUES = 50000, MAX_IDS = 16 };

static const struct metric known[] = {{"level", "W", 2 | 8 | 64}, {"ticks", NULL, 1 | 4 | 128}};
static struct counter {
  int is_ticks, is_given;
  uint64_t added_at;
  void *token;
  callback *send;
  pthread_t sender;
} counters[MAX_IDS];
static _Atomic int next_id;
static __thread int is_sender;
static uint64_t (*now)(void);
// The program adds to its thread's.
extern __thread long program_ticks;

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }
static int fails_in(const char *step) {
  return getenv("PROBE_FAULT") && strcmp(getenv("PROBE_FAULT"), step) == 0;
}
static void note(const char *call) {
  int file = open("plugin.log", O_WRONLY | O_APPEND | O_CREAT, 0600);
  dprintf(file, "%s\n", call);
  close(file);
}

static int32_t init(void) { return note("init"), fails_in("init"); }
static void finalize(void) { note("finalize"); }
static void set_clock(uint64_t (*clock)(void)) { note("clock"), now = clock; }
static int32_t is_thread_registered(void) { return is_sender; }

static struct metric *get_event_info(char *pattern) {
  struct metric *list = calloc(3, sizeof *list), *next = list;
  for (int i = 0; i < 2; i++)
    if (fnmatch(pattern, known[i].name, 0) == 0)
      *next = known[i], next++->name = strdup(known[i].name);
  return list;
}

static int32_t add_counter(char *name) {
  int id = next_id++;
  note("add");
  counters[id] = (struct counter){.is_ticks = name[0] == 't', .added_at = now()};
  return fails_in("add") ? -1 : id;
}

// From -10 up.
static struct value value_of(int32_t id, int index) {
  return (struct value){counters[id].added_at + index, index - 10};
}

static uint64_t get_current_value(int32_t id) {
  // It leaves nothing as it was that a function need not.
  errno = EDOM;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx"))
    __asm__ volatile("vzeroall");
#endif
  return counters[id].is_ticks ? 1000000 + program_ticks : -7;
}

static uint64_t get_all_values(int32_t id, struct value **values) {
  static __thread struct value all[VALUES + 1];
  if (counters[id].is_given++)
    return 0;
  note("values");
  for (int i = 0; i < VALUES; i++)
    all[i] = value_of(id, i);
  // The last has no time, and so is dropped.
  return *values = all, VALUES + 1;
}

static void *send_all(void *id) {
  is_sender = 1;
  for (int i = 0; i < VALUES; i++)
    REQUIRE(counters[(long)id].send(counters[(long)id].token, value_of((long)id, i)) == 0);
  return NULL;
}

static int32_t set_callback_function(void *token, int32_t id, callback *send) {
  return note("callback"), counters[id].token = token, counters[id].send = send, 0;
}

static int32_t enable_counter(int32_t id) {
  note("enable");
  if (counters[id].send)
    counters[id].sender = start_thread(send_all, (void *)(long)id);
  return 0;
}

static int32_t disable_counter(int32_t id) {
  note("disable");
  if (counters[id].send)
    join(counters[id].sender);
  return 0;
}

struct info get_info(void) {
  return (struct info){2,
                       init,
                       get_event_info,
                       add_counter,
                       enable_counter,
                       disable_counter,
                       is_thread_registered,
                       setting("PROBE_SCOPE"),
                       setting("PROBE_KIND"),
                       fails_in("table") ? NULL : get_current_value,
                       set_clock,
                       get_all_values,
                       set_callback_function,
                       finalize,
                       {0}};
}
