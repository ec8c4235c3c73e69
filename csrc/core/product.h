// A CSR matrix times a tall dense block, with a row scaling and a three-term recurrence fused in:
//
//   out = alpha * diag(scale) * A * dense + first.factor * first + second.factor * second
//
// Sums are in float32 and in a fixed order, so a result does not depend on the number of workers.
#pragma once

#include <cstring>

#include "core/common.h"

namespace graphemb {

// The upper half of a float32.
struct BFloat16 {
  uint16_t bits;
};

// Rounds to nearest, ties to even.
GRAPHEMB_INLINE void round_to_bfloat16(float value, BFloat16& result) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  result.bits =
      static_cast<uint16_t>(value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0);
}

// On a GPU, a long row is summed in parallel segments of this many entries.
constexpr int64_t kSegmentEntries = 256;

template <typename Value>
struct SparseProductJob {
  struct Term {
    float factor;
    const Value* block;  // [row_count, width], or null; may alias `out`
  };

  int64_t row_count, entry_count, dense_row_count, width;
  const Offset* offsets;
  const Node* columns;
  const float* values;  // null for ones
  const Value* dense;   // [dense_row_count, width]
  float alpha;
  const float* scale;  // null for ones
  Term first, second;
  Value* out;
  float* segments;  // [entry_count / kSegmentEntries, width], on a GPU

  // An out-of-range column index is clamped to the last row of `dense`.
  GRAPHEMB_INLINE const Value* get_dense_row(Offset entry) const {
    return dense + min<int64_t>(static_cast<uint32_t>(columns[entry]), dense_row_count - 1) * width;
  }

  GRAPHEMB_INLINE float get_value(Offset entry) const { return values ? values[entry] : 1.0f; }
  GRAPHEMB_INLINE float get_row_factor(int64_t row) const {
    return scale ? alpha * scale[row] : alpha;
  }
};

}  // namespace graphemb
