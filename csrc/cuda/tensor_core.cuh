// Products of 16 x 16 matrices on tensor cores, each matrix spread over the registers of a warp.
//
// A float32 value is split into two 16-bit terms, and a product sums the three largest pairs of
// terms in float32. That keeps 16 bits of each value, where one term would keep 8.
#pragma once

#include "cuda/launch.cuh"

namespace graphemb::cuda {

constexpr int kFragmentSize = 16;

// Lane 4g + t holds rows g and g + 8, and of each the columns 2t, 2t + 1, 2t + 8 and 2t + 9.
struct Fragment {
  float4 rows[2];
};

// The same layout in pairs of 16-bit values: quadrants[2 * column half + row half].
struct alignas(16) HalfFragment {
  uint32_t quadrants[4];
};

struct SplitFragment {
  HalfFragment high, low;
};

// The instructions. tests/cuda_host has its own for the host.
#ifdef __CUDACC__

// Rounds two values to bfloat16, or before sm_80 to float16, and leaves the rounding errors in
// them.
__device__ __forceinline__ uint32_t round_pair(float& first, float& second) {
  uint32_t pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  first -= __uint_as_float(pair << 16), second -= __uint_as_float(pair & 0xffff0000u);
#else
  asm("{.reg .b16 a, b; .reg .f32 x, y; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2;"
      "mov.b32 %0, {a, b}; cvt.f32.f16 x, a; cvt.f32.f16 y, b;"
      "sub.f32 %1, %1, x; sub.f32 %2, %2, y;}"
      : "=r"(pair), "+f"(first), "+f"(second));
#endif
  return pair;
}

__device__ __forceinline__ uint32_t transpose_quadrant(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

#define GRAPHEMB_MMA(instructions)                      \
  asm volatile(instructions                             \
               : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(first), "r"(second))

// Adds `left` times the transpose of eight rows, given as their two quadrants, to eight columns.
__device__ __forceinline__ void multiply_accumulate_float16(float& c0, float& c1, float& c2,
                                                            float& c3, const uint32_t (&left)[4],
                                                            uint32_t first, uint32_t second) {
#if __CUDA_ARCH__ >= 800
  GRAPHEMB_MMA(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      "{%8, %9}, {%0, %1, %2, %3};");
#else
  GRAPHEMB_MMA(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8},"
      "{%0, %1, %2, %3};"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9},"
      "{%0, %1, %2, %3};");
#endif
}

// The same for the values of `round_pair`.
__device__ __forceinline__ void multiply_accumulate(float& c0, float& c1, float& c2, float& c3,
                                                    const uint32_t (&left)[4], uint32_t first,
                                                    uint32_t second) {
#if __CUDA_ARCH__ >= 800
  GRAPHEMB_MMA(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7},"
      "{%8, %9}, {%0, %1, %2, %3};");
#else
  multiply_accumulate_float16(c0, c1, c2, c3, left, first, second);
#endif
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

#endif

// Rounds a fragment to 16 bits, and leaves the rounding errors in it.
__device__ __forceinline__ HalfFragment extract_leading_bits(Fragment& values) {
  float4 &top = values.rows[0], &bottom = values.rows[1];
  return {{round_pair(top.x, top.y), round_pair(bottom.x, bottom.y), round_pair(top.z, top.w),
           round_pair(bottom.z, bottom.w)}};
}

__device__ __forceinline__ SplitFragment split_fragment(Fragment values) {
  return {extract_leading_bits(values), extract_leading_bits(values)};
}

__device__ __forceinline__ HalfFragment transpose(const HalfFragment& matrix) {
  const auto& quadrants = matrix.quadrants;
  return {{transpose_quadrant(quadrants[0]), transpose_quadrant(quadrants[2]),
           transpose_quadrant(quadrants[1]), transpose_quadrant(quadrants[3])}};
}

// This and the product of split fragments are templates, so that the host build can overload them.
template <typename = void>
__device__ __forceinline__ SplitFragment transpose(const SplitFragment& matrix) {
  return {transpose(matrix.high), transpose(matrix.low)};
}

// sum += left * transpose(right). All lanes of the warp must call it together.
__device__ __forceinline__ void add_product(Fragment& sum, const HalfFragment& left,
                                            const HalfFragment& right) {
  float4 &top = sum.rows[0], &bottom = sum.rows[1];
  const auto& quadrants = right.quadrants;
  multiply_accumulate(top.x, top.y, bottom.x, bottom.y, left.quadrants, quadrants[0], quadrants[2]);
  multiply_accumulate(top.z, top.w, bottom.z, bottom.w, left.quadrants, quadrants[1], quadrants[3]);
}

template <typename = void>
__device__ __forceinline__ void add_product(Fragment& sum, const SplitFragment& left,
                                            const SplitFragment& right) {
  add_product(sum, left.low, right.high);
  add_product(sum, left.high, right.low);
  add_product(sum, left.high, right.high);
}

}  // namespace graphemb::cuda
