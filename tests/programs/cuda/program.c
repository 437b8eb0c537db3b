// Uses the GPU as each line of its input says: a word, a count and a size. It answers with its pid.

#include "double.h"
#include <cuda_runtime_api.h>
#include <cupti.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define OWN_FUNCTION __attribute__((noipa))

static long count, size;
static CUstream stream = (CUstream)7;

OWN_FUNCTION void feed(const char *name, long us) {
  struct kernel kernel = {name, us * 1000};
  for (long round = 0; round < count; round++)
    if (cudaLaunchKernel(&kernel, (dim3){4096, 2, 1}, (dim3){256, 1, 1}, NULL, 512, stream))
      abort();
}

static void *feed_from_thread(void *unused) {
  feed("_Z4axpyfPf", size);
  return unused;
}

OWN_FUNCTION void prepare(void) {
  for (uint64_t until = now() + 3000 * size; now() < until;) {
  }
}

static long profiled;

static void give_buffer(uint8_t **buffer, size_t *bytes, size_t *records) {
  *buffer = malloc(*bytes = 1 << 20);
  *records = 0;
}

static void take_buffer(CUcontext context, uint32_t id, uint8_t *buffer, size_t bytes,
                        size_t used) {
  (void)context, (void)id, (void)bytes;
  profiled += used > 0;
  free(buffer);
}

static void ignore(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *call) {
  (void)data, (void)domain, (void)id, (void)call;
}

// As torch.profiler does. It aborts unless it gets the records.
static void profile(void) {
  void *cupti = dlopen(CUPTI_API_VERSION >= 130000 ? "libcupti.so.13" : "libcupti.so.12", RTLD_NOW);
#define CALL(function, ...) ((__typeof__(function) *)dlsym(cupti, #function))(__VA_ARGS__)
  if (CALL(cuptiSubscribe, &(CUpti_SubscriberHandle){0}, ignore, NULL))
    abort();
  CALL(cuptiActivityRegisterCallbacks, give_buffer, take_buffer);
  CALL(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  feed("profiled", 0);
  CALL(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  if (profiled != 1)
    abort();
}

static void obey(const char *word) {
  static CUdeviceptr address;
#define ON(command) else if (!strcmp(word, command))
#define REPEAT for (long round = 0; round < count; round++)
  if (!strcmp(word, "init"))
    cuInit(0);
  ON("device") cuCtxSetCurrent((CUcontext)count);
  ON("stream") stream = (CUstream)count;
  ON("axpy") feed("_Z4axpyfPf", size);
  ON("hostile") feed("\033]0;owned\a=cmd", size);
  ON("range") {
    nvtxRangePushA("forward");
    feed("gemm", size);
    nvtxRangePop();
  }
  ON("threads") {
    pthread_t threads[3];
    for (int at = 0; at < 3; at++)
      pthread_create(&threads[at], NULL, feed_from_thread, NULL);
    for (int at = 0; at < 3; at++)
      pthread_join(threads[at], NULL);
  }
  ON("starve") REPEAT {
    prepare();
    cuLaunchKernel((CUfunction) & (struct kernel){"rare", size * 1000}, 1, 1, 1, 1, 1, 1, 0, stream,
                   NULL, NULL);
    cuCtxSynchronize();
  }
  ON("graph") REPEAT {
    struct kernel nodes[] = {{"left", size * 1000}, {"right", size * 500}};
    cuGraphLaunch((CUgraphExec)nodes, stream);
  }
  ON("copies") REPEAT {
    cuMemcpyHtoDAsync(0, NULL, size, stream);
    cuMemcpyDtoHAsync(NULL, 0, 2 * size, stream);
    cuMemcpyPeerAsync(0, NULL, 0, NULL, 3 * size, stream);
    cuMemsetD8Async(0, 0, 4 * size, stream);
  }
  ON("allocate") cuMemAlloc(&address, size);
  ON("free") cuMemFree(address);
  ON("sync") cudaDeviceSynchronize();
  ON("profile") profile();
  ON("fork") {
    if (!fork())
      exit(0);
    wait(NULL);
  }
  ON("_exit") _exit(0);
  ON("exec") execl("/bin/true", "true", NULL);
  ON("kill") raise(SIGKILL);
  else abort();
}

int main(void) {
  char word[16];
  setvbuf(stdin, NULL, _IONBF, 0);
  while (printf("%d\n", getpid()), !fflush(stdout) && scanf("%15s%ld%ld", word, &count, &size) == 3)
    obey(word);
}
