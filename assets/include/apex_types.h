/* The types of APEX's C API, laid out as in APEX 2.7. */
#ifndef APEX_TYPES_H
#define APEX_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum { APEX_FUNCTION_ADDRESS, APEX_NAME_STRING } apex_profiler_type;
typedef enum { APEX_NOERROR, APEX_ERROR } apex_error_code;
typedef enum { APEX_IDLE, APEX_BUSY, APEX_THROTTLED, APEX_WAITING, APEX_BLOCKED } apex_thread_state;
typedef enum { APEX_TIMER, APEX_COUNTER } apex_profile_type;

typedef void *apex_profiler_handle;
typedef uintptr_t apex_function_address;
#define APEX_NULL_PROFILER_HANDLE ((apex_profiler_handle)0)
#define APEX_NULL_FUNCTION_ADDRESS 0L

/* Only policies tell events apart, and vtop runs none. */
typedef int apex_event_type;
#define APEX_CUSTOM_EVENT_1 15
typedef struct apex_policy_handle apex_policy_handle;
typedef struct {
  apex_event_type event_type;
  apex_policy_handle *policy_handle;
  void *data;
} apex_context;
typedef int (*apex_policy_function)(apex_context);

/* Names for apex_get_profile, which gives the figure in `accumulated`. */
#define APEX_IDLE_TIME "APEX Idle"
#define APEX_NON_IDLE_TIME "APEX Non-Idle"
#define APEX_IDLE_RATE "APEX Idle Rate"

/* Times are in nanoseconds. The PAPI and heap fields are zero. */
typedef struct {
  double calls, stops, accumulated, inclusive_accumulated, sum_squares, minimum, maximum;
  apex_profile_type type;
  double papi_metrics[8];
  double allocations, frees, bytes_allocated, bytes_freed;
  int times_reset;
  size_t num_threads;
  bool throttled;
} apex_profile;

#endif
