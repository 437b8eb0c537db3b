// libcuda.so.1, with two devices. A stream's handle is its number, and a graph is two kernels.

#include "double.h"
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEVICES = 2, STREAMS = 4096, NS_PER_KIB = 100 };

const struct tool *_Atomic double_tool;
static __thread uint32_t device;
static uint64_t busy_until[DEVICES][STREAMS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define ENTER(name) (double_tool ? double_tool->enter(CUPTI_DRIVER_TRACE_CBID_##name, #name) : 0)

static CUresult report(struct work work) {
  work.device = device;
  if (double_tool)
    double_tool->record(&work);
  return CUDA_SUCCESS;
}

static CUresult enqueue(struct work work, CUstream stream, uint64_t ns) {
  work.stream = (uintptr_t)stream;
  uint64_t *until = &busy_until[device][work.stream], launched = now();
  pthread_mutex_lock(&lock);
  work.start = *until > launched ? *until : launched;
  *until = work.end = work.start + ns;
  pthread_mutex_unlock(&lock);
  return report(work);
}

static CUresult transfer(enum what what, uint32_t correlation, size_t bytes, CUstream stream) {
  struct work work = {.what = what, .correlation = correlation, .bytes = bytes};
  return enqueue(work, stream, bytes / 1024 * NS_PER_KIB);
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

CUresult cuInit(unsigned flags) {
  const char *path = getenv("CUDA_INJECTION64_PATH");
  void *library = path ? dlopen(path, RTLD_NOW) : NULL;
  int (*initialize)(void) = library ? dlsym(library, "InitializeInjection") : NULL;
  return !initialize || initialize() ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

CUresult cuDriverGetVersion(int *version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *handle, int ordinal) {
  *handle = ordinal;
  return ordinal < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int bytes, CUdevice handle) {
  snprintf(name, bytes, "Double %c", 'A' + handle);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice handle) {
  memset(uuid->bytes, 0xaa + 0x11 * handle, sizeof uuid->bytes);
  return handle < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

// A context's handle is its device's number.
CUresult cuCtxSetCurrent(CUcontext context) {
  device = (uintptr_t)context;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
  const struct kernel *kernel = (void *)function;
  struct work work = {.what = KERNEL,
                      .correlation = ENTER(cuLaunchKernel),
                      .name = kernel->name,
                      .bytes = shared_bytes,
                      .grid = {grid_x, grid_y, grid_z},
                      .block = {block_x, block_y, block_z}};
  return enqueue(work, stream, kernel->ns);
}

// Its nodes run side by side.
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  const struct kernel *nodes = (void *)graph;
  struct work work = {.what = KERNEL, .correlation = ENTER(cuGraphLaunch), .graph = 1};
  work.name = nodes[0].name;
  enqueue(work, stream, nodes[0].ns);
  work.name = nodes[1].name;
  work.stream = (uintptr_t)stream;
  work.end = busy_until[device][work.stream];
  work.start = work.end - nodes[1].ns;
  return report(work);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
  return transfer(TO_DEVICE, ENTER(cuMemcpyHtoDAsync_v2), bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return transfer(TO_HOST, ENTER(cuMemcpyDtoHAsync_v2), bytes, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream) {
  return transfer(TO_PEER, ENTER(cuMemcpyPeerAsync), bytes, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return transfer(FILL, ENTER(cuMemsetD8Async), bytes, stream);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  static _Atomic uint64_t next = 1ULL << 40;
  *address = next += bytes;
  return report((struct work){.what = ALLOCATION, .address = *address, .bytes = bytes});
}

CUresult cuMemFree(CUdeviceptr address) {
  return report((struct work){.what = RELEASE, .address = address});
}

// It spins, as the real one does by default.
CUresult cuCtxSynchronize(void) {
  uint64_t start = now(), until = 0;
  for (int stream = 0; stream < STREAMS; stream++)
    until = busy_until[device][stream] > until ? busy_until[device][stream] : until;
  while (now() <= until) {
  }
  return report((struct work){.what = SYNCHRONIZATION, .start = start, .end = now()});
}
