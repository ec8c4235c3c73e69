// Everything in csrc/core compiles for the host and for the device.
#pragma once

#include <cstdint>

// Forced inlining also keeps the linker from sharing one copy between instruction sets.
#ifdef __CUDACC__
#define GRAPHEMB_INLINE __host__ __device__ __forceinline__
#else
#define GRAPHEMB_INLINE inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define GRAPHEMB_UNROLL_ON_DEVICE _Pragma("unroll")
#else
#define GRAPHEMB_UNROLL_ON_DEVICE
#endif

// Without this pragma, GCC unrolls a short loop first and then fails to vectorize it.
#ifdef __CUDACC__
#define GRAPHEMB_VECTORIZE
#else
#define GRAPHEMB_VECTORIZE _Pragma("omp simd")
#endif

namespace graphemb {

using Node = int32_t;
using Offset = int64_t;

// Pads a walk after a node without arcs, and marks an empty slot.
constexpr Node kNoNode = -1;

template <typename T>
GRAPHEMB_INLINE T min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
GRAPHEMB_INLINE T max(T a, T b) {
  return a < b ? b : a;
}

// Whether 0 <= id < count.
GRAPHEMB_INLINE bool is_in_range(int32_t id, int32_t count) {
  return static_cast<uint32_t>(id) < static_cast<uint32_t>(count);
}

template <typename T>
GRAPHEMB_INLINE T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

// Returns the row of a CSR matrix that contains `entry`, by binary search.
template <typename Index>
GRAPHEMB_INLINE int64_t find_row(const Index* offsets, int64_t row_count, Offset entry) {
  int64_t row = 0;
  for (int64_t span = row_count; span > 1; span -= span / 2) {
    row += offsets[row + span / 2] <= entry ? span / 2 : 0;
  }
  return row;
}

// Atomic accesses with relaxed memory order.
template <typename T>
GRAPHEMB_INLINE T load_relaxed(const T* address) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile T*>(address);
#else
  return __atomic_load_n(address, __ATOMIC_RELAXED);
#endif
}

template <typename T>
GRAPHEMB_INLINE void store_relaxed(T* address, T value) {
#ifdef __CUDA_ARCH__
  *static_cast<volatile T*>(address) = value;
#else
  __atomic_store_n(address, value, __ATOMIC_RELAXED);
#endif
}

// Returns the previous value.
GRAPHEMB_INLINE uint32_t fetch_or(uint32_t* address, uint32_t value) {
#ifdef __CUDA_ARCH__
  return atomicOr(address, value);
#else
  return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
#endif
}

GRAPHEMB_INLINE void increment_atomically(int32_t* address) {
#ifdef __CUDA_ARCH__
  atomicAdd(address, 1);
#else
  __atomic_fetch_add(address, 1, __ATOMIC_RELAXED);
#endif
}

// Stores `value` if `*address` equals `expected`, and returns whether it did.
GRAPHEMB_INLINE bool compare_and_swap(int32_t* address, int32_t expected, int32_t value) {
#ifdef __CUDA_ARCH__
  return atomicCAS(address, expected, value) == expected;
#else
  return __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_RELAXED,
                                     __ATOMIC_RELAXED);
#endif
}

GRAPHEMB_INLINE int count_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

GRAPHEMB_INLINE uint64_t multiply_high(uint64_t a, uint64_t b) {
#ifdef __CUDA_ARCH__
  return __umul64hi(a, b);
#else
  return static_cast<uint64_t>((static_cast<__uint128_t>(a) * b) >> 64);
#endif
}

// Returns a * b, never contracted into a fused multiply-add, so that host and device round
// identically. The host compiler gets -ffp-contract=off for the same reason.
GRAPHEMB_INLINE double multiply_unfused(double a, double b) {
#ifdef __CUDA_ARCH__
  return __dmul_rn(a, b);
#else
  return a * b;
#endif
}

}  // namespace graphemb
