// A stand-in for NVIDIA's driver and CUPTI, for machines without a GPU. This is what the two share.
// Work takes no processor: it only gets times, one after the other in its stream.

#include <cuda.h>
#include <stdint.h>
#include <time.h>

// What a CUfunction points to.
struct kernel {
  const char *name;
  uint64_t ns;
};

enum what { KERNEL, TO_DEVICE, TO_HOST, TO_PEER, FILL, ALLOCATION, RELEASE, SYNCHRONIZATION };

struct work {
  enum what what;
  uint64_t start, end, bytes, address;
  uint32_t device, stream, correlation, graph;
  uint32_t grid[3], block[3];
  const char *name;
};

struct tool {
  // Returns the correlation id.
  uint32_t (*enter)(uint32_t callback, const char *name);
  void (*record)(const struct work *);
};

extern const struct tool *_Atomic double_tool;

// As CUPTI does, it keeps the wall clock.
static inline uint64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1000000000ULL + time.tv_nsec;
}
