// Counter-based random numbers: each is a pure function of (seed, stream, counter), so results do
// not depend on how work is spread over threads or devices. The mixer is SplitMix64's.
#pragma once

#include "core/common.h"

namespace graphemb {

class Random {
 public:
  Random() = default;
  GRAPHEMB_INLINE Random(uint64_t seed, uint64_t stream)
      : state_(mix_bits(mix_bits(seed + kIncrement) + stream * kIncrement)) {}

  GRAPHEMB_INLINE uint64_t next() { return mix_bits(state_ += kIncrement); }

  // Returns the value that next() would return after `counter` other calls.
  GRAPHEMB_INLINE uint64_t get_bits(uint64_t counter) const {
    return mix_bits(state_ + (counter + 1) * kIncrement);
  }

 private:
  static constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;

  GRAPHEMB_INLINE static uint64_t mix_bits(uint64_t z) {
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  uint64_t state_;
};

// An index in [0, count) and a uniform 32-bit remainder, both from one 64-bit random value.
struct IndexSample {
  int64_t index;
  uint32_t uniform_bits;
};

GRAPHEMB_INLINE IndexSample sample_index(uint64_t bits, uint64_t count) {
  return {static_cast<int64_t>(multiply_high(bits, count)),
          static_cast<uint32_t>((bits * count) >> 32)};
}

GRAPHEMB_INLINE double to_unit_interval(uint64_t bits) {
  return static_cast<double>(static_cast<int64_t>(bits >> 11)) * 0x1p-53;
}

}  // namespace graphemb
