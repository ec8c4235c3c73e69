// Checked launches on the caller's device and stream.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "backend.h"

namespace graphemb::cuda {

constexpr int kWarpSize = 32;

extern __shared__ float4 shared_memory[];

template <typename T>
__device__ __forceinline__ T& get_shared_memory() {
  return *reinterpret_cast<T*>(shared_memory);
}

inline void check_status(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : device_(device) {
    check_status(cudaGetDevice(&previous_));
    check_status(cudaSetDevice(device));
  }
  ~DeviceGuard() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }
  DeviceGuard(const DeviceGuard&) = delete;

 private:
  int device_, previous_ = 0;
};

template <typename Job>
int count_resident_blocks(void (*kernel)(Job), int thread_count, size_t shared_bytes, int device) {
  const DeviceGuard guard(device);
  int block_count = 0, multiprocessor_count = 0;
  check_status(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&block_count, kernel, thread_count,
                                                             shared_bytes));
  check_status(
      cudaDeviceGetAttribute(&multiprocessor_count, cudaDevAttrMultiProcessorCount, device));
  return max(1, block_count * multiprocessor_count);
}

// Kernels stride over their work, so any number of blocks is correct.
template <typename Job>
void launch_kernel(void (*kernel)(Job), const Job& job, int64_t block_count, int thread_count,
                   size_t shared_bytes, const Launch& launch) {
  if (block_count <= 0) return;
  const DeviceGuard guard(launch.device);
  void* arguments[] = {const_cast<Job*>(&job)};
  const dim3 grid(static_cast<unsigned>(min<int64_t>(block_count, 1 << 20)));
  // CUDA 12 takes a `const T*`, for which no function type is deduced.
  check_status(cudaLaunchKernel<void(Job)>(kernel, grid, dim3(thread_count), arguments,
                                           shared_bytes,
                                           reinterpret_cast<cudaStream_t>(launch.stream)));
}

__device__ __forceinline__ int64_t get_thread_index() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ __forceinline__ int64_t count_grid_threads() {
  return static_cast<int64_t>(gridDim.x) * blockDim.x;
}

__device__ __forceinline__ float sum_over_warp(float value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffffu, value, distance);
  }
  return value;
}

}  // namespace graphemb::cuda
