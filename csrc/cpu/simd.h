// Vectors of floats through the compiler's generic vector types: one source for every width.
#pragma once

#include <utility>

#include "core/common.h"

// For loops over arrays that must stay in registers.
#define GRAPHEMB_UNROLL _Pragma("GCC unroll 16")

namespace graphemb::cpu {
namespace {

// Returns the number of vector registers divided by 16.
constexpr int count_register_banks([[maybe_unused]] int width) {
#ifdef __aarch64__
  return 2;
#else
  return width == 16 ? 2 : 1;
#endif
}

template <int kWidth>
struct Lanes {
  typedef float Floats __attribute__((vector_size(4 * kWidth)));
  typedef int32_t Ints __attribute__((vector_size(4 * kWidth)));
  typedef uint32_t Words __attribute__((vector_size(4 * kWidth)));
  typedef uint32_t UnalignedWords __attribute__((vector_size(4 * kWidth), aligned(2), may_alias));
  typedef float Unaligned __attribute__((vector_size(4 * kWidth), aligned(4)));
  typedef uint16_t UnalignedHalves __attribute__((vector_size(2 * kWidth), aligned(2), may_alias));
};

template <int kWidth>
using Floats = typename Lanes<kWidth>::Floats;

template <int kWidth>
GRAPHEMB_INLINE Floats<kWidth> load(const float* source) {
  return *reinterpret_cast<const typename Lanes<kWidth>::Unaligned*>(source);
}

template <int kWidth>
GRAPHEMB_INLINE void store(float* destination, Floats<kWidth> value) {
  *reinterpret_cast<typename Lanes<kWidth>::Unaligned*>(destination) = value;
}

// Calls `body` with `count`, in [1, kMaxCount], as a compile-time constant.
template <int kMaxCount, typename Body>
GRAPHEMB_INLINE void dispatch_count(int64_t count, const Body& body) {
  if constexpr (kMaxCount > 1) {
    if (count < kMaxCount) return dispatch_count<kMaxCount - 1>(count, body);
  }
  body(std::integral_constant<int, kMaxCount>());
}

// Within each group of four lanes, selects lanes A, B, C and D; 4 to 7 index `second`.
template <int A, int B, int C, int D, typename Vector, int... kLane>
GRAPHEMB_INLINE Vector shuffle_quads(Vector first, Vector second,
                                     std::integer_sequence<int, kLane...>) {
  constexpr int kWidth = sizeof...(kLane), kSelected[] = {A, B, C, D};
#ifdef __clang__
  return __builtin_shufflevector(
      first, second,
      (kLane / 4 * 4 + kSelected[kLane % 4] % 4 + kSelected[kLane % 4] / 4 * kWidth)...);
#else
  return __builtin_shuffle(first, second,
                           typename Lanes<kWidth>::Ints{(kLane / 4 * 4 + kSelected[kLane % 4] % 4 +
                                                         kSelected[kLane % 4] / 4 * kWidth)...});
#endif
}

template <int kWidth>
GRAPHEMB_INLINE Floats<4> fold_to_four(Floats<kWidth> value) {
  if constexpr (kWidth == 4) {
    return value;
  } else {
    const union {
      Floats<kWidth> full;
      Floats<kWidth / 2> halves[2];
    } split = {value};
    return fold_to_four<kWidth / 2>(split.halves[0] + split.halves[1]);
  }
}

// The sum of the lanes of each of four vectors.
template <int kWidth>
GRAPHEMB_INLINE Floats<4> sum_lanes_of_four(const Floats<kWidth> (&v)[4]) {
  if constexpr (kWidth == 1) {
    return Floats<4>{v[0][0], v[1][0], v[2][0], v[3][0]};
  } else {
    constexpr std::make_integer_sequence<int, kWidth> kAllLanes;
    const auto ab = shuffle_quads<0, 4, 1, 5>(v[0], v[1], kAllLanes) +
                    shuffle_quads<2, 6, 3, 7>(v[0], v[1], kAllLanes);
    const auto cd = shuffle_quads<0, 4, 1, 5>(v[2], v[3], kAllLanes) +
                    shuffle_quads<2, 6, 3, 7>(v[2], v[3], kAllLanes);
    return fold_to_four<kWidth>(shuffle_quads<0, 1, 4, 5>(ab, cd, kAllLanes) +
                                shuffle_quads<2, 3, 6, 7>(ab, cd, kAllLanes));
  }
}

// The logistic function, to a relative error of 1e-5, for scores within +-80.
template <int kWidth>
GRAPHEMB_INLINE Floats<kWidth> compute_sigmoid(Floats<kWidth> score) {
  using Ints = typename Lanes<kWidth>::Ints;
  // exp(-score) = 2^n * 2^f. Adding 1.5 * 2^23 leaves the integer n in the low bits.
  const Floats<kWidth> exponent = score * -1.44269504f, shifted = exponent + 0x1.8p23f;
  const Floats<kWidth> f = exponent - (shifted - 0x1.8p23f);
  const Floats<kWidth> power =
      1.0f + f * (0.69312420f + f * (0.24022235f + f * (0.05590643f + f * 0.00967101f)));
  const Ints scaled = reinterpret_cast<Ints>(power) + (reinterpret_cast<Ints>(shifted) << 23);
  return 1.0f / (1.0f + reinterpret_cast<Floats<kWidth>>(scaled));
}

}  // namespace
}  // namespace graphemb::cpu
