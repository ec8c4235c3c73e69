// Replaces CUDA's header, so that the kernels' source runs on the host. For tests only.
//
// Every thread is a fiber. A warp's lanes run sequentially up to their next barrier, and resident
// warps are scheduled round-robin at barriers, so all of them read before any of them writes.
#pragma once

#include <math.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__
// Turns the kernels' `extern float4 shared_memory[]` into a pointer that the scheduler sets.
#define shared_memory (*current_shared_memory)

struct alignas(16) float4 {
  float x, y, z, w;
};

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncwarp();
// Warps advance in lockstep, so this holds for a kernel with no other barrier.
#define __syncthreads __syncwarp
float __shfl_xor_sync(unsigned mask, float value, int distance);

// Waits for all lanes of the warp, and runs `operation` once. No other warp runs meanwhile.
void run_collective(void (*operation)());

// The instructions of cuda/tensor_core.cuh, with the register layouts of the PTX manual.
uint32_t transpose_quadrant(uint32_t pair);
void multiply_accumulate(float& c0, float& c1, float& c2, float& c3, const uint32_t (&left)[4],
                         uint32_t first, uint32_t second);
void multiply_accumulate_float16(float& c0, float& c1, float& c2, float& c3,
                                 const uint32_t (&left)[4], uint32_t first, uint32_t second);
inline void prefetch_to_l2(const void*) {}

// Long training runs emulate whole fragments, with a sixth of the fiber switches. The sanitized
// build, which runs the kernel tests, emulates every instruction.
#ifndef GRAPHEMB_EMULATE_INSTRUCTIONS
namespace graphemb::cuda {
struct Fragment;
struct SplitFragment;
SplitFragment transpose(const SplitFragment& matrix);
void add_product(Fragment& sum, const SplitFragment& left, const SplitFragment& right);
}  // namespace graphemb::cuda
#endif

inline uint32_t round_pair(float& first, float& second) {
  const auto round_value = [](float& value) {
    uint32_t bits;
    float rounded;
    memcpy(&bits, &value, sizeof bits);
    bits = value == value ? (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000u : 0x7fff0000u;
    memcpy(&rounded, &bits, sizeof bits);
    return value -= rounded, bits;
  };
  return round_value(first) >> 16 | round_value(second);
}

// Bytes that pass through L2, and the atomics on one address. harness.py reads them.
struct Traffic {
  int64_t loaded_bytes, added_bytes;
  const void* watched_address;
  int64_t watched_atomic_count;

  template <typename T>
  void record_atomic(const T* address) {
    added_bytes += sizeof(T), watched_atomic_count += address == watched_address;
  }
};

[[gnu::visibility("default")]] inline Traffic traffic;

template <typename T>
T __ldcg(const T* address) {
  traffic.loaded_bytes += sizeof(T);
  return *address;
}

// Fibers switch only at barriers, so plain updates are atomic.
template <typename T>
T atomicAdd(T* address, T value) {
  traffic.record_atomic(address);
  const T previous = *address;
  *address += value;
  return previous;
}

inline void atomicAdd(float4* address, float4 v) {
  traffic.record_atomic(address);
  *address = {address->x + v.x, address->y + v.y, address->z + v.z, address->w + v.w};
}

template <typename T>
T atomicCAS(T* address, T expected, T value) {
  const T previous = *address;
  if (previous == expected) *address = value;
  return previous;
}

#define __expf expf
inline float __fdividef(float a, float b) { return a / b; }

enum cudaError_t { cudaSuccess };
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount };
using cudaStream_t = void*;
struct cudaFuncAttributes {};

// The values for an H100.
constexpr int kMultiprocessors = 132;
// The blocks of the training kernel that fit in one multiprocessor's registers.
constexpr int kResidentBlocks = 8;

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return ""; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  return *value = kMultiprocessors, cudaSuccess;
}

template <typename Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) {
  return cudaSuccess;
}

template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* block_count, Kernel, int, size_t) {
  return *block_count = kResidentBlocks, cudaSuccess;
}

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread);

template <typename Job>
std::function<void()> bind_kernel(void (*kernel)(Job), void* argument) {
  return [kernel, job = *static_cast<Job*>(argument)] { kernel(job); };
}

// CUDA 12's signature, which accepts less than CUDA 13's.
template <typename Kernel>
cudaError_t cudaLaunchKernel(const Kernel* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t) {
  return run_grid(grid, block, shared_bytes, bind_kernel(kernel, arguments[0])), cudaSuccess;
}
