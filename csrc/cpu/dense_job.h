// The product of two dense matrices, for processors on which torch's BLAS leaves half of the vector
// unit idle. A GPU uses torch's.
#pragma once

#include "core/common.h"

namespace graphemb::cpu {

struct StridedMatrix {
  const float* data;
  int64_t row_stride, column_stride;

  GRAPHEMB_INLINE const float* get_address(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
};

// left [row_count, depth] @ right [depth, width] is the sum of out [part_count, row_count, width]
// over its parts, which partition `depth`. The result does not depend on the thread count.
struct DenseProductJob {
  StridedMatrix left, right;
  int64_t row_count, depth, width, part_count;
  float* out;

  // The approximate maximum size of a block, the unit of work within one part.
  static constexpr int64_t kBlockRows = 288, kBlockColumns = 320;

  GRAPHEMB_INLINE int64_t count_row_blocks() const { return ceil_div(row_count, kBlockRows); }
  GRAPHEMB_INLINE int64_t count_column_blocks() const { return ceil_div(width, kBlockColumns); }
};

// See search.h.
struct SearchJob {
  const float *queries, *candidates;  // [query_count, dim] and [candidate_count, dim]
  int64_t query_count, candidate_count, dim, k;
  // The pairs to skip, as query * candidate_count + candidate, ascending.
  const int64_t *excluded, *excluded_end;
  // [query_count, k], in descending order of score, padded with -inf if candidates are too few.
  float* scores;
  int64_t* columns;

  static constexpr int64_t kQueryBatchSize = 128;
};

}  // namespace graphemb::cpu
