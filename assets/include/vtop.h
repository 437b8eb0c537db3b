/* vtop's user API for C and C++. See docs/api.md.
 *
 * There is nothing to link with. Without vtop each call is one branch that is not taken, and with
 * VTOP_DISABLE defined it is no code at all. */
#ifndef VTOP_H
#define VTOP_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For these three, zero stands for none, and is ignored wherever it is passed. */
typedef uint32_t vtop_region;
typedef uint32_t vtop_level;
typedef uint32_t vtop_sum;

/* It may be moved or copied between its calls, and needs no freeing. */
typedef struct vtop_task {
  uint64_t opaque[3];
} vtop_task;

/* Times are in nanoseconds. For a level, `calls` counts its samples and `self` is the last one. */
typedef struct vtop_profile {
  uint64_t calls;
  double total, self, min, max, sum_of_squares;
  uint32_t is_counter, is_estimate;
} vtop_profile;

/* The rest up to the functions is private. */
typedef struct vtop_text {
  const char *start;
  size_t length;
} vtop_text;

struct vtop_api {
  uint32_t (*define_region)(vtop_text, vtop_text, vtop_text, int32_t);
  void (*enter)(uint32_t);
  void (*leave)(uint32_t);
  uint32_t (*begin)(vtop_text, const char *, int32_t);
  void (*end)(vtop_text);
  void (*task_create)(vtop_task *, vtop_text, const vtop_task *);
  void (*task_run)(vtop_task *);
  void (*task_yield)(vtop_task *);
  void (*task_end)(vtop_task *);
  uint32_t (*define_counter)(vtop_text, vtop_text, vtop_text, int32_t);
  void (*sample)(uint32_t, double);
  void (*add)(uint32_t, uint64_t);
  void (*message)(int32_t, uint64_t, uint64_t);
  void (*marker)(vtop_text);
  void (*name_thread)(vtop_text);
  void (*set_tracing)(int32_t);
  void (*set_thread_tracing)(int32_t);
  int32_t (*is_tracing)(void);
  void (*reset)(vtop_text);
  void (*reset_all)(void);
  int32_t (*read_profile)(vtop_text, vtop_profile *);
};

#define VTOP_INLINE static __inline__ __attribute__((always_inline, no_instrument_function, unused))

#if defined VTOP_DISABLE || !defined __linux__
VTOP_INLINE const struct vtop_api *vtop_api_(void) { return NULL; }
#elif defined __x86_64__ || defined __aarch64__
/* Through the GOT, or the linker would settle the weak symbol for good in code that is not PIC. */
VTOP_INLINE const struct vtop_api *vtop_api_(void) {
  const struct vtop_api *api;
#ifdef __x86_64__
  __asm__(".weak vtop_api_1\n\t"
          "{movq vtop_api_1@GOTPCREL(%%rip), %0|mov %0, [rip + vtop_api_1@GOTPCREL]}"
          : "=r"(api));
#else
  __asm__(".weak vtop_api_1\n\tadrp %0, :got:vtop_api_1\n\tldr %0, [%0, :got_lo12:vtop_api_1]"
          : "=r"(api));
#endif
  return api;
}
#else
extern const struct vtop_api vtop_api_1 __attribute__((weak, visibility("default")));
VTOP_INLINE const struct vtop_api *vtop_api_(void) { return &vtop_api_1; }
#endif

VTOP_INLINE vtop_text vtop_text_(const char *string) {
  vtop_text text = {string, SIZE_MAX};
  return text;
}

#define VTOP_DO_(call)                                                                             \
  const struct vtop_api *api = vtop_api_();                                                        \
  if (api)                                                                                         \
  api->call
#define VTOP_ASK_(call)                                                                            \
  const struct vtop_api *api = vtop_api_();                                                        \
  return api ? api->call : 0

/* Regions. Each ends in the thread that began it. */

VTOP_INLINE vtop_region vtop_begin_at(const char *name, const char *file, int line) {
  VTOP_ASK_(begin(vtop_text_(name), file, line));
}
#define vtop_begin(name) vtop_begin_at(name, __FILE__, __LINE__)
VTOP_INLINE void vtop_end(const char *name) { VTOP_DO_(end(vtop_text_(name))); }

/* `group` may be null. */
VTOP_INLINE vtop_region vtop_define_region_at(const char *name, const char *group, const char *file,
                                              int line) {
  VTOP_ASK_(define_region(vtop_text_(name), vtop_text_(group), vtop_text_(file), line));
}
#define vtop_define_region(name, group) vtop_define_region_at(name, group, __FILE__, __LINE__)
VTOP_INLINE void vtop_enter(vtop_region region) { VTOP_DO_(enter(region)); }
VTOP_INLINE void vtop_leave(vtop_region region) { VTOP_DO_(leave(region)); }

/* Tasks. With a null `parent`, it is the region or task that the thread is in. */

VTOP_INLINE void vtop_task_create(vtop_task *task, const char *name, const vtop_task *parent) {
  VTOP_DO_(task_create(task, vtop_text_(name), parent));
}
/* Starts it, or goes on with it in any thread. */
VTOP_INLINE void vtop_task_run(vtop_task *task) { VTOP_DO_(task_run(task)); }
VTOP_INLINE void vtop_task_yield(vtop_task *task) { VTOP_DO_(task_yield(task)); }
VTOP_INLINE void vtop_task_end(vtop_task *task) { VTOP_DO_(task_end(task)); }

/* Counters. `unit` and `group` may be null. */

VTOP_INLINE vtop_level vtop_define_level(const char *name, const char *unit, const char *group) {
  VTOP_ASK_(define_counter(vtop_text_(name), vtop_text_(unit), vtop_text_(group), 0));
}
VTOP_INLINE void vtop_sample(vtop_level level, double value) { VTOP_DO_(sample(level, value)); }
VTOP_INLINE vtop_sum vtop_define_sum(const char *name, const char *unit, const char *group) {
  VTOP_ASK_(define_counter(vtop_text_(name), vtop_text_(unit), vtop_text_(group), 1));
}
VTOP_INLINE void vtop_add(vtop_sum sum, uint64_t amount) { VTOP_DO_(add(sum, amount)); }

/* Unless `id` is zero, an arrow joins the two ends that have the same one in a process. */
VTOP_INLINE void vtop_sent(uint64_t bytes, uint64_t id) { VTOP_DO_(message(0, bytes, id)); }
VTOP_INLINE void vtop_received(uint64_t bytes, uint64_t id) { VTOP_DO_(message(1, bytes, id)); }

VTOP_INLINE void vtop_marker(const char *text) { VTOP_DO_(marker(vtop_text_(text))); }
VTOP_INLINE void vtop_name_thread(const char *name) { VTOP_DO_(name_thread(vtop_text_(name))); }

/* Tracing off and on: for the whole run, and for the calling thread. */

VTOP_INLINE void vtop_pause(void) { VTOP_DO_(set_tracing(0)); }
VTOP_INLINE void vtop_resume(void) { VTOP_DO_(set_tracing(1)); }
VTOP_INLINE void vtop_thread_off(void) { VTOP_DO_(set_thread_tracing(0)); }
VTOP_INLINE void vtop_thread_on(void) { VTOP_DO_(set_thread_tracing(1)); }
VTOP_INLINE int vtop_is_tracing(void) { VTOP_ASK_(is_tracing()); }

/* The live profile, by the name of a region, task, function or counter. */

VTOP_INLINE void vtop_reset(const char *name) { VTOP_DO_(reset(vtop_text_(name))); }
VTOP_INLINE void vtop_reset_all(void) { VTOP_DO_(reset_all()); }
/* Returns zero, and leaves `profile` alone, if there is no vtop or no such name. */
VTOP_INLINE int vtop_read(const char *name, vtop_profile *profile) {
  VTOP_ASK_(read_profile(vtop_text_(name), profile));
}

#define VTOP_JOIN_(a, b) a##b
#define VTOP_UNIQUE_(line) VTOP_JOIN_(vtop_scope_, line)

/* VTOP_SCOPE(name) is a region from there to the end of the block. */
#ifdef __cplusplus
}

namespace vtop {
class Scope {
public:
  __attribute__((always_inline, no_instrument_function)) explicit Scope(
      const char *name, const char *file = __builtin_FILE(), int line = __builtin_LINE())
      : region_(vtop_begin_at(name, file, line)) {}
  __attribute__((always_inline, no_instrument_function)) explicit Scope(vtop_region region)
      : region_(region) {
    vtop_enter(region);
  }
  __attribute__((always_inline, no_instrument_function)) ~Scope() { vtop_leave(region_); }

private:
  Scope(const Scope &);
  Scope &operator=(const Scope &);
  vtop_region region_;
};
} // namespace vtop

#define VTOP_SCOPE(name) ::vtop::Scope VTOP_UNIQUE_(__LINE__)(name)
#else
VTOP_INLINE void vtop_leave_scope_(const vtop_region *region) { vtop_leave(*region); }
#define VTOP_SCOPE(name)                                                                           \
  __attribute__((cleanup(vtop_leave_scope_), unused)) const vtop_region VTOP_UNIQUE_(__LINE__) =   \
      vtop_begin(name)
#endif

#undef VTOP_DO_
#undef VTOP_ASK_
#undef VTOP_INLINE
#endif
