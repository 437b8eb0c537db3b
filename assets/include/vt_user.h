/* VampirTrace's user API, as libvtop.so has it. See docs/migrating.md.
 *
 * The macros do something only with -DVTRACE, and the program must then be linked with libvtop.so.
 * -DVTRACE_NO_REGION, _CONTROL, _COUNT, _MARKER, _COMMENT or _MSG takes one family out. */
#ifndef VT_USER_H
#define VT_USER_H

#define VT_COUNT_TYPE_SIGNED 1
#define VT_COUNT_TYPE_UNSIGNED 2
#define VT_COUNT_TYPE_FLOAT 3
#define VT_COUNT_TYPE_DOUBLE 4
#define VT_COUNT_DEFGROUP ((unsigned)-1)
#define VT_MARKER_TYPE_ERROR 1
#define VT_MARKER_TYPE_WARNING 2
#define VT_MARKER_TYPE_HINT 3
#define VT_MSG_DEFCOMM ((unsigned)-1)
#define VT_COMM_WORLD VT_MSG_DEFCOMM

#ifdef __cplusplus
extern "C" {
#endif
void VT_User_start__(const char *name, const char *file, int line);
void VT_User_end__(const char *name);
unsigned VT_User_def__(const char *name, const char *group, const char *file, int line);
void VT_User_start2__(unsigned region);
void VT_User_end2__(unsigned region);

void VT_User_trace_on__(void);
void VT_User_trace_off__(void);
int VT_User_is_trace_on__(void);
void VT_User_buffer_flush__(void);
void VT_User_timesync__(void);
void VT_User_update_counter__(void);
void VT_User_set_rewind_mark__(void);
void VT_User_rewind__(void);

unsigned VT_User_count_group_def__(const char *name);
unsigned VT_User_count_def__(const char *name, const char *unit, int type, unsigned group);
void VT_User_count_signed_val__(unsigned counter, long long value);
void VT_User_count_unsigned_val__(unsigned counter, unsigned long long value);
void VT_User_count_float_val__(unsigned counter, float value);
void VT_User_count_double_val__(unsigned counter, double value);

unsigned VT_User_marker_def__(const char *name, int type);
void VT_User_marker__(unsigned marker, const char *text);
void VT_User_comment__(const char *text);
void VT_User_comment_def__(const char *text);

unsigned VT_User_msg_comm_def__(const char *name);
void VT_User_msg_send__(unsigned communicator, unsigned tag, unsigned bytes);
void VT_User_msg_recv__(unsigned communicator, unsigned tag, unsigned bytes);
#ifdef __cplusplus
}
#endif

#if defined VTRACE && !defined VTRACE_NO_REGION
#define VT_USER_START(name) VT_User_start__(name, __FILE__, __LINE__)
#define VT_USER_END(name) VT_User_end__(name)
#define VT_USER_DEF(name, group, file, line) VT_User_def__(name, group, file, line)
#define VT_USER_START2(region) VT_User_start2__(region)
#define VT_USER_END2(region) VT_User_end2__(region)
#else
#define VT_USER_START(name)
#define VT_USER_END(name)
#define VT_USER_DEF(name, group, file, line) 0
#define VT_USER_START2(region)
#define VT_USER_END2(region)
#endif

#if defined VTRACE && !defined VTRACE_NO_CONTROL
#define VT_ON() VT_User_trace_on__()
#define VT_OFF() VT_User_trace_off__()
#define VT_IS_ON() VT_User_is_trace_on__()
#define VT_BUFFER_FLUSH() VT_User_buffer_flush__()
#define VT_TIMESYNC() VT_User_timesync__()
#define VT_UPDATE_COUNTER() VT_User_update_counter__()
#define VT_SET_REWIND_MARK() VT_User_set_rewind_mark__()
#define VT_REWIND() VT_User_rewind__()
#else
#define VT_ON()
#define VT_OFF()
#define VT_IS_ON() 1
#define VT_BUFFER_FLUSH()
#define VT_TIMESYNC()
#define VT_UPDATE_COUNTER()
#define VT_SET_REWIND_MARK()
#define VT_REWIND()
#endif

#if defined VTRACE && !defined VTRACE_NO_COUNT
#define VT_COUNT_GROUP_DEF(name) VT_User_count_group_def__(name)
#define VT_COUNT_DEF(name, unit, type, group) VT_User_count_def__(name, unit, type, group)
#define VT_COUNT_SIGNED_VAL(id, value) VT_User_count_signed_val__(id, value)
#define VT_COUNT_UNSIGNED_VAL(id, value) VT_User_count_unsigned_val__(id, value)
#define VT_COUNT_FLOAT_VAL(id, value) VT_User_count_float_val__(id, value)
#define VT_COUNT_DOUBLE_VAL(id, value) VT_User_count_double_val__(id, value)
#else
#define VT_COUNT_GROUP_DEF(name) 0
#define VT_COUNT_DEF(name, unit, type, group) 0
#define VT_COUNT_SIGNED_VAL(id, value)
#define VT_COUNT_UNSIGNED_VAL(id, value)
#define VT_COUNT_FLOAT_VAL(id, value)
#define VT_COUNT_DOUBLE_VAL(id, value)
#endif

#if defined VTRACE && !defined VTRACE_NO_MARKER
#define VT_MARKER_DEF(name, type) VT_User_marker_def__(name, type)
#define VT_MARKER(id, text) VT_User_marker__(id, text)
#else
#define VT_MARKER_DEF(name, type) 0
#define VT_MARKER(id, text)
#endif

#if defined VTRACE && !defined VTRACE_NO_COMMENT
#define VT_COMMENT(text) VT_User_comment__(text)
#define VT_COMMENT_DEF(text) VT_User_comment_def__(text)
#else
#define VT_COMMENT(text)
#define VT_COMMENT_DEF(text)
#endif

#if defined VTRACE && !defined VTRACE_NO_MSG
#define VT_MSG_COMM_DEF(name) VT_User_msg_comm_def__(name)
#define VT_MSG_SEND(id, tag, bytes) VT_User_msg_send__(id, tag, bytes)
#define VT_MSG_RECV(id, tag, bytes) VT_User_msg_recv__(id, tag, bytes)
#else
#define VT_MSG_COMM_DEF(name) 0
#define VT_MSG_SEND(id, tag, bytes)
#define VT_MSG_RECV(id, tag, bytes)
#endif

#define VT_COMM_DEF VT_MSG_COMM_DEF
#define VT_SEND VT_MSG_SEND
#define VT_RECV VT_MSG_RECV

#if defined __cplusplus && defined VTRACE && !defined VTRACE_NO_REGION
class VT_Tracer {
public:
  __attribute__((always_inline, no_instrument_function))
  VT_Tracer(const char *name, const char *file, int line) {
    VT_User_start__(name, file, line);
  }
  __attribute__((always_inline, no_instrument_function))
  VT_Tracer(unsigned region, const char *, int) {
    VT_User_start2__(region);
  }
  __attribute__((always_inline, no_instrument_function)) ~VT_Tracer() { VT_User_end2__(0); }
};
#define VT_TRACER(name_or_id) VT_Tracer vt_tracer__(name_or_id, __FILE__, __LINE__);
#else
#define VT_TRACER(name_or_id)
#endif

#endif
