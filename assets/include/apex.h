/* APEX's C API, as libvtop.so has it. Link the program with that. See docs/migrating.md. */
#ifndef APEX_H
#define APEX_H

#include "apex_types.h"

#ifdef __cplusplus
extern "C" {
#endif

int apex_init(const char *thread_name, uint64_t rank, uint64_t size);
void apex_finalize(void);
void apex_cleanup(void);
/* The caller frees the text. */
const char *apex_dump(bool reset);

apex_profiler_handle apex_start(apex_profiler_type type, const void *identity);
apex_profiler_handle apex_resume(apex_profiler_type type, const void *identity);
void apex_stop(apex_profiler_handle timer);
void apex_yield(apex_profiler_handle timer);
void apex_new_task(apex_profiler_type type, const void *identity, uint64_t task_id);
void apex_sample_value(const char *name, double value);
void apex_send(uint64_t tag, uint64_t size, uint64_t target);
void apex_recv(uint64_t tag, uint64_t size, uint64_t source_rank, uint64_t source_thread);

/* APEX_FUNCTION_ADDRESS with a null `identity` resets everything. */
void apex_reset(apex_profiler_type type, const void *identity);
/* The record is vtop's, and is as of the latest call for that name. */
apex_profile *apex_get_profile(apex_profiler_type type, const void *identity);

void apex_register_thread(const char *name);
void apex_exit_thread(void);
void apex_set_state(apex_thread_state state);
const char *apex_version(void);
uint64_t apex_hardware_concurrency(void);

/* These do nothing. */
void apex_print_options(void);
apex_event_type apex_register_custom_event(const char *name);
void apex_custom_event(apex_event_type event, void *data);
apex_policy_handle *apex_register_policy(apex_event_type event, apex_policy_function policy);
apex_policy_handle *apex_register_periodic_policy(unsigned long period,
                                                  apex_policy_function policy);
void apex_deregister_policy(apex_policy_handle *policy);

#ifdef __cplusplus
}
#endif

#endif
