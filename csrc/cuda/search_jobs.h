// The two kernels of the exact search on a GPU; graphemb/search/topk.py says how they combine.
#pragma once

#include "core/common.h"

namespace graphemb::cuda {

// A group is this many consecutive candidates.
constexpr int kGroupSize = 64;

struct Float16 {
  uint16_t bits;
};

// For each query and group, the largest dot product.
struct GroupMaximaJob {
  static constexpr int64_t kMinDim = 64, kMaxDim = 512;

  const Float16 *queries, *candidates;  // [count, dim], for a `dim` that is a power of two
  int64_t query_count, candidate_count, dim;
  float* maxima;  // [query_count, pools_per_walk]
};

// The float32 dot products of some queries, each with one group.
struct GroupScoresJob {
  const float *queries, *candidates;
  int64_t query_count, candidate_count, dim;
  int64_t pair_count;
  const int64_t *pair_queries, *pair_groups;  // a group of -1 has no candidates
  // The pairs to skip, as query * candidate_count + candidate, ascending.
  const int64_t* excluded;
  int64_t excluded_count;
  float* scores;  // [pair_count, kGroupSize]; -inf for a candidate that is excluded or absent
};

}  // namespace graphemb::cuda
