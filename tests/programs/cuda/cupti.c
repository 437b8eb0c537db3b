// libcupti, with the real one's awkward ways: each thread fills a buffer of its own, a worker hands
// back the full ones, the newest first, and none while it holds unfinished work. Misuse aborts.
// DOUBLE_VERSION, DOUBLE_ERROR and DOUBLE_DROPS make it misbehave.

#define _GNU_SOURCE
#include "double.h"
#include <assert.h>
#include <cupti.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel10 Kernel;
#else
typedef CUpti_ActivityKernel9 Kernel;
#endif

struct buffer {
  uint8_t *start;
  size_t bytes, used, room;
  uint64_t finished;
  pthread_t filler;
  struct buffer *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, delivery = PTHREAD_MUTEX_INITIALIZER;
static struct buffer *buffers;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static _Atomic CUpti_CallbackFunc subscriber;
static _Atomic char kinds[CUPTI_ACTIVITY_KIND_COUNT], callbacks[CUPTI_DRIVER_TRACE_CBID_SIZE];
static _Atomic size_t dropped, to_drop;
static __thread int is_delivering;

static unsigned long setting(const char *name, unsigned long usual) {
  return getenv(name) ? strtoul(getenv(name), NULL, 10) : usual;
}

static size_t size_of(CUpti_ActivityKind kind) {
  switch (kind) {
  case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
    return sizeof(Kernel);
  case CUPTI_ACTIVITY_KIND_MEMCPY:
    return sizeof(CUpti_ActivityMemcpy6);
  case CUPTI_ACTIVITY_KIND_MEMCPY2:
    return sizeof(CUpti_ActivityMemcpyPtoP4);
  case CUPTI_ACTIVITY_KIND_MEMSET:
    return sizeof(CUpti_ActivityMemset4);
  case CUPTI_ACTIVITY_KIND_MEMORY2:
    return sizeof(CUpti_ActivityMemory4);
  case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
    return sizeof(CUpti_ActivitySynchronization2);
  default:
    return sizeof(CUpti_ActivityAPI);
  }
}

static void append(const void *record, uint64_t finished) {
  CUpti_ActivityKind kind = ((const CUpti_Activity *)record)->kind;
  if (!kinds[kind])
    return;
  pthread_mutex_lock(&lock);
  struct buffer *own = buffers;
  while (own && !pthread_equal(own->filler, pthread_self()))
    own = own->next;
  if (!own || own->used + size_of(kind) > own->bytes) {
    if (own)
      own->filler = 0;
    own = calloc(1, sizeof *own);
    request(&own->start, &own->bytes, &own->room);
    assert(own->start && (uintptr_t)own->start % 8 == 0 && own->bytes >= sizeof(Kernel));
    own->filler = pthread_self();
    own->next = buffers;
    buffers = own;
  }
  memcpy(own->start + own->used, record, size_of(kind));
  own->used += size_of(kind);
  if (own->room && !--own->room)
    own->filler = 0;
  own->finished = finished > own->finished ? finished : own->finished;
  pthread_mutex_unlock(&lock);
}

#define TIMED(work)                                                                                \
  .start = work->start, .end = work->end, .deviceId = work->device, .contextId = work->device + 1, \
  .streamId = work->stream, .correlationId = work->correlation, .graphId = work->graph

static void record(const struct work *work) {
  if (work->what == KERNEL && to_drop) {
    to_drop--;
    dropped++;
  } else if (work->what == KERNEL) {
    append(&(Kernel){CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, TIMED(work), .name = work->name,
                     .gridX = work->grid[0], .gridY = work->grid[1], .gridZ = work->grid[2],
                     .blockX = work->block[0], .blockY = work->block[1], .blockZ = work->block[2],
                     .registersPerThread = 40, .staticSharedMemory = 1024,
                     .dynamicSharedMemory = work->bytes},
           work->end);
  } else if (work->what == TO_DEVICE) {
    append(&(CUpti_ActivityMemcpy6){CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
                                    CUPTI_ACTIVITY_MEMORY_KIND_PINNED, .bytes = work->bytes,
                                    TIMED(work)},
           work->end);
  } else if (work->what == TO_HOST) {
    append(&(CUpti_ActivityMemcpy6){CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_MEMCPY_KIND_DTOH,
                                    .dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE,
                                    .bytes = work->bytes, TIMED(work)},
           work->end);
  } else if (work->what == TO_PEER) {
    append(&(CUpti_ActivityMemcpyPtoP4){CUPTI_ACTIVITY_KIND_MEMCPY2,
                                        CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, .bytes = work->bytes,
                                        TIMED(work)},
           work->end);
  } else if (work->what == FILL) {
    append(&(CUpti_ActivityMemset4){CUPTI_ACTIVITY_KIND_MEMSET, .bytes = work->bytes, TIMED(work)},
           work->end);
  } else if (work->what == SYNCHRONIZATION) {
    append(&(CUpti_ActivitySynchronization2){CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
                                             .start = work->start, .end = work->end,
                                             .contextId = work->device + 1},
           0);
    // A kind that nobody has asked for.
    append(&(CUpti_ActivityAPI){.kind = CUPTI_ACTIVITY_KIND_DRIVER}, 0);
  } else {
    append(&(CUpti_ActivityMemory4){CUPTI_ACTIVITY_KIND_MEMORY2,
                                    work->what == RELEASE
                                        ? CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE
                                        : CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION,
                                    CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, .address = work->address,
                                    .timestamp = now(), .bytes = work->bytes,
                                    .deviceId = work->device},
           0);
  }
}

static uint32_t enter(uint32_t callback, const char *name) {
  static _Atomic uint32_t last;
  CUpti_CallbackData data = {.functionName = name, .correlationId = ++last};
  CUpti_CallbackFunc call = subscriber;
  for (; call && callbacks[callback] && data.callbackSite <= CUPTI_API_EXIT; data.callbackSite++)
    call(NULL, CUPTI_CB_DOMAIN_DRIVER_API, callback, &data);
  return data.correlationId;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
  uint8_t *next = *record ? (uint8_t *)*record + size_of((*record)->kind) : buffer;
  *record = (CUpti_Activity *)next;
  return next < buffer + used ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

static void deliver(int also_partial, int is_forced) {
  assert(!is_delivering++);
  pthread_mutex_lock(&delivery);
  pthread_mutex_lock(&lock);
  struct buffer *ready = NULL, **last = &ready;
  for (struct buffer **link = &buffers, *it; (it = *link);) {
    if ((also_partial || !it->filler) && (is_forced || it->finished <= now())) {
      *link = it->next;
      *(last = &(*last = it)->next) = NULL;
    } else {
      link = &it->next;
    }
  }
  pthread_mutex_unlock(&lock);
  for (struct buffer *it; (it = ready); free(it)) {
    CUpti_Activity *record = NULL;
    while (cuptiActivityGetNextRecord(it->start, it->used, &record) == CUPTI_SUCCESS)
      if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && ((Kernel *)record)->end > now())
        ((Kernel *)record)->start = ((Kernel *)record)->end = 0;
    complete(NULL, 0, it->start, it->bytes, it->used);
    ready = it->next;
  }
  pthread_mutex_unlock(&delivery);
  is_delivering--;
}

static void *work(void *unused) {
  pthread_setname_np(pthread_self(), "cupti worker");
  for (;; usleep(2000))
    deliver(0, 0);
  return unused;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

CUptiResult cuptiGetVersion(uint32_t *version) {
  *version = setting("DOUBLE_VERSION", CUPTI_API_VERSION);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *time) {
  *time = now();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc call, void *data) {
  static const struct tool tool = {enter, record};
  CUptiResult error = subscriber ? CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
                                 : setting("DOUBLE_ERROR", CUPTI_SUCCESS);
  if (!error) {
    subscriber = call;
    double_tool = &tool;
    to_drop = setting("DOUBLE_DROPS", 0);
    *handle = (void *)&tool;
  }
  return error;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  assert(handle == (void *)double_tool && subscriber);
  subscriber = NULL;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
#define NAME(name) [CUPTI_DRIVER_TRACE_CBID_##name] = #name
  static const char *names[CUPTI_DRIVER_TRACE_CBID_SIZE] = {
      NAME(cuLaunchKernel),       NAME(cuGraphLaunch),     NAME(cuMemcpyHtoDAsync_v2),
      NAME(cuMemcpyDtoHAsync_v2), NAME(cuMemcpyPeerAsync), NAME(cuMemsetD8Async)};
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= CUPTI_DRIVER_TRACE_CBID_SIZE)
    return CUPTI_ERROR_INVALID_PARAMETER;
  *name = names[id] ? names[id] : "cuInit";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  assert(subscriber && domain == CUPTI_CB_DOMAIN_DRIVER_API && id < CUPTI_DRIVER_TRACE_CBID_SIZE);
  callbacks[id] = enable;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc requests,
                                           CUpti_BuffersCallbackCompleteFunc completes) {
  // The next client would be handed buffers that are not its own.
  assert(!buffers);
  if (!request)
    pthread_create(&(pthread_t){0}, NULL, work, NULL);
  request = requests;
  complete = completes;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  // That one makes kernels run one at a time.
  assert(request && kind != CUPTI_ACTIVITY_KIND_KERNEL);
  kinds[kind] = kinds[CUPTI_ACTIVITY_KIND_DRIVER] = 1;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  kinds[kind] = kinds[CUPTI_ACTIVITY_KIND_DRIVER] = 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  deliver(1, flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
  *count = __atomic_exchange_n(&dropped, 0, __ATOMIC_RELAXED);
  return CUPTI_SUCCESS;
}
