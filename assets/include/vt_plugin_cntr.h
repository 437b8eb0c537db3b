/* VampirTrace's interface of a counter plugin, as vtop has it. See docs/plugins.md. */
#ifndef VT_PLUGIN_CNTR_H
#define VT_PLUGIN_CNTR_H

#include <stdint.h>

#define VT_PLUGIN_CNTR_VERSION 2

/* A metric's properties: one of each of the three groups. */
#define VT_PLUGIN_CNTR_ACC 1
#define VT_PLUGIN_CNTR_ABS 2

#define VT_PLUGIN_CNTR_START 4
#define VT_PLUGIN_CNTR_POINT 8
#define VT_PLUGIN_CNTR_LAST 16
#define VT_PLUGIN_CNTR_NEXT 32

#define VT_PLUGIN_CNTR_SIGNED 64
#define VT_PLUGIN_CNTR_UNSIGNED 128
#define VT_PLUGIN_CNTR_FLOAT 256
#define VT_PLUGIN_CNTR_DOUBLE 512

#define VT_PLUGIN_CNTR_CALLBACK_OK 0
#define VT_PLUGIN_CNTR_CALLBACK_BUFFER_FULL 1
#define VT_PLUGIN_CNTR_CALLBACK_TRACE_OFF_PERMANENT 2

enum vt_plugin_cntr_synch {
  VT_PLUGIN_CNTR_SYNCH,
  VT_PLUGIN_CNTR_ASYNCH_EVENT,
  VT_PLUGIN_CNTR_ASYNCH_POST_MORTEM,
  VT_PLUGIN_CNTR_ASYNCH_CALLBACK,
  VT_PLUGIN_CNTR_SYNCH_TYPE_MAX
};

enum vt_plugin_cntr_per {
  VT_PLUGIN_CNTR_PER_THREAD,
  VT_PLUGIN_CNTR_PER_PROCESS,
  VT_PLUGIN_CNTR_PER_HOST,
  VT_PLUGIN_CNTR_ONCE,
  VT_PLUGIN_CNTR_RUN_PER_MAX
};

typedef struct {
  char *name;
  char *unit;
  uint32_t cntr_property;
} vt_plugin_cntr_metric_info;

/* `value` is a bit pattern, with a float in its low half. */
typedef struct {
  uint64_t timestamp;
  uint64_t value;
} vt_plugin_cntr_timevalue;

typedef struct {
  uint32_t vt_plugin_cntr_version;
  int32_t (*init)(void);
  vt_plugin_cntr_metric_info *(*get_event_info)(char *pattern);
  int32_t (*add_counter)(char *name);
  int32_t (*enable_counter)(int32_t id);
  int32_t (*disable_counter)(int32_t id);
  int32_t (*is_thread_registered)(void);
  int32_t run_per;
  int32_t synch;
  uint64_t (*get_current_value)(int32_t id);
  void (*set_pform_wtime_function)(uint64_t (*now)(void));
  uint64_t (*get_all_values)(int32_t id, vt_plugin_cntr_timevalue **values);
  int32_t (*set_callback_function)(void *token, int32_t id,
                                   int32_t (*callback)(void *token, vt_plugin_cntr_timevalue));
  void (*finalize)(void);
  uint64_t reserved[100];
} vt_plugin_cntr_info;

#ifdef __cplusplus
extern "C"
#endif
    vt_plugin_cntr_info
    get_info(void);

#endif
