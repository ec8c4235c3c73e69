// The top k dot products of each query. Scores are computed one tile at a time, and filtered in the
// cache against each query's current k-th best score. Ties go to the lower candidate index.
#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "cpu/dense_job.h"

namespace graphemb::cpu {

// `multiply` runs a DenseProductJob that has one block.
template <typename Multiply>
void search_top_k(const SearchJob& job, int64_t begin, int64_t end, const Multiply& multiply) {
  constexpr int64_t kTileColumns = SearchJob::kQueryBatchSize,
                    kTileRows = DenseProductJob::kBlockRows;
  constexpr int kFilterLanes = 16;
  using Entry = std::pair<float, int64_t>;  // the score and the negated candidate
  std::vector<float> transposed_queries(job.dim * kTileColumns), tile(kTileRows * kTileColumns),
      thresholds(kTileColumns, INFINITY);
  std::vector<Entry> heaps((end - begin) * job.k, {-INFINITY, 0});
  std::vector<const int64_t*> excluded_bounds(end - begin + 1);
  for (int64_t i = 0; i <= end - begin; ++i) {
    excluded_bounds[i] =
        std::lower_bound(job.excluded, job.excluded_end, (begin + i) * job.candidate_count);
  }
  for (int64_t i = 0; i < end - begin; ++i) {
    thresholds[i] = -INFINITY;
    for (int64_t j = 0; j < job.dim; ++j) {
      transposed_queries[j * kTileColumns + i] = job.queries[(begin + i) * job.dim + j];
    }
  }
  const auto push_candidate = [&](int64_t i, int64_t candidate, float score) {
    if (i >= end - begin) return;
    Entry* const heap = &heaps[i * job.k];
    const Entry entry{score, -candidate};
    if (entry <= *heap) return;
    if (std::binary_search(excluded_bounds[i], excluded_bounds[i + 1],
                           (begin + i) * job.candidate_count + candidate))
      return;
    std::pop_heap(heap, heap + job.k, std::greater());
    heap[job.k - 1] = entry;
    std::push_heap(heap, heap + job.k, std::greater());
    thresholds[i] = heap->first;
  };

  // Tiles are visited with a coprime stride. In order, sorted candidates would all pass the filter.
  const int64_t tile_count = ceil_div(job.candidate_count, kTileRows);
  int64_t stride = tile_count * 5 / 8 + 1;
  while (std::gcd(stride, tile_count) != 1) ++stride;
  for (int64_t iteration = 0; iteration < tile_count; ++iteration) {
    const int64_t first = iteration * stride % tile_count * kTileRows;
    const int64_t row_count = std::min(kTileRows, job.candidate_count - first);
    multiply(DenseProductJob{{job.candidates + first * job.dim, job.dim, 1},
                             {transposed_queries.data(), kTileColumns, 1},
                             row_count,
                             job.dim,
                             kTileColumns,
                             1,
                             tile.data()});
    for (int64_t index = 0; index < row_count * kTileColumns; index += kFilterLanes) {
      const float* const scores = &tile[index];
      const float* const lane_thresholds = &thresholds[index % kTileColumns];
      int any_passes = 0;
      _Pragma("omp simd reduction(| : any_passes)") for (int lane = 0; lane < kFilterLanes; ++lane)
          any_passes |= scores[lane] >= lane_thresholds[lane];
      for (int lane = 0; any_passes && lane < kFilterLanes; ++lane) {
        const float score = scores[lane];
        if (score >= lane_thresholds[lane]) {
          push_candidate(index % kTileColumns + lane, first + index / kTileColumns, score);
        }
      }
    }
  }

  for (int64_t i = 0; i < end - begin; ++i) {
    std::sort_heap(&heaps[i * job.k], &heaps[i * job.k] + job.k, std::greater());
  }
  for (size_t index = 0; index < heaps.size(); ++index) {
    job.scores[begin * job.k + index] = heaps[index].first;
    job.columns[begin * job.k + index] = -heaps[index].second;
  }
}

}  // namespace graphemb::cpu
