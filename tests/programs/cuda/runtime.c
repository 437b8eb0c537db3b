// libcudart, as far as the tests use it. It works through the driver.

#include <cuda.h>
#include <cuda_runtime_api.h>

cudaError_t cudaGetLastError(void) { return (cudaError_t)cuDriverGetVersion(&(int){0}); }

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  CUresult result = cuLaunchKernel((CUfunction)kernel, grid.x, grid.y, grid.z, block.x, block.y,
                                   block.z, shared_bytes, stream, arguments, NULL);
  return result ? cudaErrorUnknown : cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void) {
  return cuCtxSynchronize() ? cudaErrorUnknown : cudaSuccess;
}
