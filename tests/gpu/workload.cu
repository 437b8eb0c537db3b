// Work of known size for a real GPU. Each mode prints what it has measured itself, as JSON.

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <nvtx3/nvToolsExt.h>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

constexpr int ELEMENTS = 1 << 20;
constexpr size_t BYTES = ELEMENTS * sizeof(float);

static void check(cudaError_t error) {
  if (error != cudaSuccess) {
    fprintf(stderr, "%s\n", cudaGetErrorString(error));
    exit(1);
  }
}

__global__ void axpy(float factor, float *values) {
  __shared__ float tile[256];
  tile[threadIdx.x] = values[blockIdx.x * blockDim.x + threadIdx.x];
  __syncthreads();
  values[blockIdx.x * blockDim.x + threadIdx.x] += factor * tile[255 - threadIdx.x];
}

template <int Number> __global__ void node() {}
__global__ void tiny() {}

__global__ void spin(unsigned long long ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < ns);
}

__attribute__((noinline)) void feed(float *values, cudaStream_t stream) {
  for (int round = 0; round < 1000; round++)
    axpy<<<ELEMENTS / 256, 256, 512, stream>>>(0.5f, values);
}

static cudaGraphExec_t forked_graph(cudaStream_t streams[2]) {
  cudaEvent_t fork, join;
  check(cudaEventCreate(&fork));
  check(cudaEventCreate(&join));
  check(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
  check(cudaEventRecord(fork, streams[0]));
  check(cudaStreamWaitEvent(streams[1], fork));
  node<1><<<1, 1, 0, streams[0]>>>();
  node<2><<<1, 1, 0, streams[1]>>>();
  check(cudaEventRecord(join, streams[1]));
  check(cudaStreamWaitEvent(streams[0], join));
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  check(cudaStreamEndCapture(streams[0], &graph));
  check(cudaGraphInstantiate(&executable, graph));
  return executable;
}

static void known(cudaStream_t streams[2]) {
  float *device, *pinned;
  std::vector<float> pageable(ELEMENTS);
  check(cudaMalloc(&device, 2 * BYTES));
  check(cudaMallocHost(&pinned, BYTES));
  check(cudaMemset(device, 0, 2 * BYTES));
  nvtxRangePushA("transfers");
  for (int round = 0; round < 7; round++)
    check(cudaMemcpy(device, pinned, BYTES, cudaMemcpyHostToDevice));
  for (int round = 0; round < 3; round++)
    check(cudaMemcpy(pageable.data(), device, BYTES, cudaMemcpyDeviceToHost));
  nvtxRangePop();

  std::thread other(feed, device + ELEMENTS, streams[1]);
  feed(device, streams[0]);
  other.join();
  cudaGraphExec_t graph = forked_graph(streams);
  for (int round = 0; round < 10; round++)
    check(cudaGraphLaunch(graph, streams[0]));

  // The first launch loads the kernel, which the events would count.
  spin<<<1, 1>>>(0);
  cudaEvent_t before, after;
  check(cudaEventCreate(&before));
  check(cudaEventCreate(&after));
  check(cudaEventRecord(before));
  spin<<<1, 1>>>(100'000'000);
  check(cudaEventRecord(after));
  check(cudaDeviceSynchronize());
  float ms;
  check(cudaEventElapsedTime(&ms, before, after));
  printf("{\"spin_ns\": %.0f}\n", ms * 1e6);
}

static void time_launches() {
  double best = 1e9;
  for (int round = 0; round < 10; round++) {
    auto start = std::chrono::steady_clock::now();
    for (int launch = 0; launch < 20'000; launch++)
      tiny<<<1, 1>>>();
    check(cudaDeviceSynchronize());
    std::chrono::duration<double, std::nano> passed = std::chrono::steady_clock::now() - start;
    best = std::min(best, passed.count() / 20'000);
  }
  printf("{\"launch_ns\": %.0f}\n", best);
}

// Answers each line once it has been carried out.
static void obey(cudaStream_t streams[2]) {
  cudaGraphExec_t graph = forked_graph(streams);
  char word[16];
  long count, us;
  do {
    printf("%d\n", getpid());
    fflush(stdout);
    if (scanf("%15s %ld %ld", word, &count, &us) != 3)
      return;
    for (long round = 0; round < count; round++) {
      if (word == std::string("graph"))
        check(cudaGraphLaunch(graph, streams[0]));
      else
        spin<<<1, 1>>>(us * 1000);
      if (word == std::string("starve")) {
        check(cudaDeviceSynchronize());
        usleep(3 * us);
      }
    }
    check(cudaDeviceSynchronize());
  } while (true);
}

int main(int, char **arguments) {
  std::string mode = arguments[1];
  cudaStream_t streams[2];
  for (cudaStream_t &stream : streams)
    check(cudaStreamCreate(&stream));
  if (mode == "known") {
    known(streams);
  } else if (mode == "launches") {
    time_launches();
  } else if (mode == "obey") {
    obey(streams);
  } else {
    for (int launch = 0; launch < 100; launch++)
      spin<<<1, 1>>>(mode == "unsynchronized" ? 5'000'000 : 0);
    if (mode != "unsynchronized")
      check(cudaDeviceSynchronize());
    if (mode == "reset")
      check(cudaDeviceReset());
    if (mode == "_exit")
      _exit(0);
  }
}
