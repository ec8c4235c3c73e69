// The logistic function and softplus of vectors, to float32 precision. SGD uses the faster, less
// precise `compute_sigmoid` of simd.h.
#pragma once

#include "cpu/simd.h"

namespace graphemb::cpu {
namespace {

// Returns exp(-min(|score|, 80)).
template <int kWidth>
GRAPHEMB_INLINE Floats<kWidth> compute_exp_of_negative_abs(Floats<kWidth> score) {
  using Ints = typename Lanes<kWidth>::Ints;
  const Floats<kWidth> negative = score < 0 ? score : -score, minimum = Floats<kWidth>{} - 80;
  const Floats<kWidth> x = negative < minimum ? minimum : negative;
  // exp(x) = 2^n * exp(r). Adding 1.5 * 2^23 leaves the integer n in the low bits.
  const Floats<kWidth> shifted = x * 1.44269504f + 0x1.8p23f;
  const Floats<kWidth> r = x - (shifted - 0x1.8p23f) * 0.693147181f;
  const Floats<kWidth> tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720));
  const Floats<kWidth> series = 1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * tail)));
  return series * reinterpret_cast<Floats<kWidth>>((reinterpret_cast<Ints>(shifted) + 127) << 23);
}

template <int kWidth>
GRAPHEMB_INLINE Floats<kWidth> compute_precise_sigmoid(Floats<kWidth> score) {
  const Floats<kWidth> exponential = compute_exp_of_negative_abs<kWidth>(score);
  return (score < 0 ? exponential : Floats<kWidth>{} + 1) / (1 + exponential);
}

template <int kWidth>
GRAPHEMB_INLINE Floats<kWidth> compute_softplus(Floats<kWidth> score) {
  // log(1 + u) = 2 atanh(z), for z = u / (2 + u) of at most 1/3.
  const Floats<kWidth> u = compute_exp_of_negative_abs<kWidth>(score), z = u / (2 + u), w = z * z;
  const Floats<kWidth> tail = 1.0f / 9 + w * (1.0f / 11 + w * (1.0f / 13));
  const Floats<kWidth> series = 1 + w * (1.0f / 3 + w * (0.2f + w * (1.0f / 7 + w * tail)));
  return (score < 0 ? Floats<kWidth>{} : score) + 2 * z * series;
}

}  // namespace
}  // namespace graphemb::cpu
