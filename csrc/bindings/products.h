// Operators for sparse and dense products, and for the top-k search by dot product.
#pragma once

#include "bindings/dispatch.h"

namespace graphemb::bindings {

template <typename Value>
void multiply_sparse(const Launch& launch, LongTensor offsets, IntTensor columns,
                     FloatTensor values, float alpha, FloatTensor scale, Tensor<Value> dense,
                     float first_factor, Tensor<Value> first, float second_factor,
                     Tensor<Value> second, Tensor<Value> out, FloatTensor segments) {
  const int64_t row_count = out.get_size("out", 0, 2), width = dense.get_size("dense", 1, 2);
  const int64_t entry_count = columns.get_size("columns", 0, 1);
  if (row_count == 0 || width == 0) return;
  require(dense.numel() > 0 || entry_count == 0, "`dense` has no rows, but `columns` has ",
          entry_count, " entries");
  require(dense.pointer != out.pointer, "`out` must not overwrite `dense`");
  require(first.is_present || !second.is_present, "`second` requires `first`, which is None");
  const int64_t segment_count = entry_count / kSegmentEntries;
  run_job(
      SparseProductJob<Value>{
          row_count,
          entry_count,
          dense.get_size("dense", 0, 2),
          width,
          offsets.get_shaped_data("offsets", {row_count + 1}),
          columns.get_data("columns"),
          values.get_optional_data("values", {entry_count}),
          dense.get_data("dense"),
          alpha,
          scale.get_optional_data("scale", {row_count}),
          {first_factor, first.get_optional_data("first", {row_count, width})},
          {second_factor, second.get_optional_data("second", {row_count, width})},
          out.get_shaped_data("out", {row_count, width}),
          launch.is_cuda ? segments.get_shaped_data("segments", {segment_count, width}) : nullptr},
      launch);
}

inline cpu::StridedMatrix make_strided_matrix(const char* name, const FloatTensor& stored,
                                              bool is_transposed, int64_t row_count,
                                              int64_t column_count) {
  if (is_transposed) return {stored.get_shaped_data(name, {column_count, row_count}), 1, row_count};
  return {stored.get_shaped_data(name, {row_count, column_count}), column_count, 1};
}

inline void multiply_dense(const Launch& launch, FloatTensor left, bool left_is_transposed,
                           FloatTensor right, bool right_is_transposed, FloatTensor out) {
  const int64_t part_count = out.get_size("out", 0, 3), row_count = out.get_size("out", 1, 3);
  const int64_t width = out.get_size("out", 2, 3);
  const int64_t depth = left.get_size("left", left_is_transposed ? 0 : 1, 2);
  require(part_count > 0 && part_count <= depth, "`out.shape[0]` must be in [1, ", depth, "], got ",
          part_count);
  require(width > 0, "`out.shape[2]` must be positive, got ", width);
  cpu::run(
      cpu::DenseProductJob{make_strided_matrix("left", left, left_is_transposed, row_count, depth),
                           make_strided_matrix("right", right, right_is_transposed, depth, width),
                           row_count, depth, width, part_count, out.get_data("out")},
      launch);
}

inline void compute_top_k_dots(const Launch& launch, FloatTensor queries, FloatTensor candidates,
                               LongTensor excluded, FloatTensor scores, LongTensor columns) {
  const int64_t query_count = queries.get_size("queries", 0, 2);
  const int64_t candidate_count = candidates.get_size("candidates", 0, 2);
  const int64_t dim = queries.get_size("queries", 1, 2), k = scores.get_size("scores", 1, 2);
  require(dim > 0, "`queries.shape[1]` must be positive, got ", dim);
  require(k > 0, "`scores.shape[1]` must be positive, got ", k);
  const int64_t* const excluded_keys = excluded.get_data("excluded");
  cpu::run(
      cpu::SearchJob{queries.get_data("queries"),
                     candidates.get_shaped_data("candidates", {candidate_count, dim}), query_count,
                     candidate_count, dim, k, excluded_keys, excluded_keys + excluded.numel(),
                     scores.get_shaped_data("scores", {query_count, k}),
                     columns.get_shaped_data("columns", {query_count, k})},
      launch);
}

// `queries` and `candidates` are the bits of float16 values.
inline void compute_group_maxima(const Launch& launch, Tensor<int16_t> queries,
                                 Tensor<int16_t> candidates, FloatTensor maxima) {
  using Job = cuda::GroupMaximaJob;
  constexpr size_t kLoadBytes = 16;
  const int64_t query_count = queries.get_size("queries", 0, 2);
  const int64_t candidate_count = candidates.get_size("candidates", 0, 2);
  const int64_t dim = queries.get_size("queries", 1, 2);
  const int64_t group_count = ceil_div<int64_t>(candidate_count, cuda::kGroupSize);
  require(dim >= Job::kMinDim && dim <= Job::kMaxDim && (dim & (dim - 1)) == 0,
          "`queries.shape[1]` must be 64, 128, 256 or 512, got ", dim);
  candidates.validate_shape("candidates", {candidate_count, dim});
  run_on_cuda(
      Job{queries.get_data<cuda::Float16>("queries", kLoadBytes),
          candidates.get_data<cuda::Float16>("candidates", kLoadBytes), query_count,
          candidate_count, dim, maxima.get_shaped_data("maxima", {query_count, group_count})},
      launch);
}

inline void compute_group_scores(const Launch& launch, FloatTensor queries, FloatTensor candidates,
                                 LongTensor pair_queries, LongTensor pair_groups,
                                 LongTensor excluded, FloatTensor scores) {
  const int64_t query_count = queries.get_size("queries", 0, 2);
  const int64_t candidate_count = candidates.get_size("candidates", 0, 2);
  const int64_t dim = queries.get_size("queries", 1, 2);
  const int64_t pair_count = pair_queries.get_size("pair_queries", 0, 1);
  require(candidate_count > 0, "`candidates` must not be empty");
  run_on_cuda(
      cuda::GroupScoresJob{
          queries.get_data("queries"),
          candidates.get_shaped_data("candidates", {candidate_count, dim}), query_count,
          candidate_count, dim, pair_count, pair_queries.get_data("pair_queries"),
          pair_groups.get_shaped_data("pair_groups", {pair_count}), excluded.get_data("excluded"),
          excluded.numel(), scores.get_shaped_data("scores", {pair_count, cuda::kGroupSize})},
      launch);
}

inline void bind_products(py::module_& module) {
  module.def("multiply_sparse", &multiply_sparse<float>, kReleaseGil);
  module.def("multiply_sparse", &multiply_sparse<BFloat16>, kReleaseGil);
  module.def("multiply_dense", &multiply_dense, kReleaseGil);
  module.def("compute_top_k_dots", &compute_top_k_dots, kReleaseGil);
  module.def("compute_group_maxima", &compute_group_maxima, kReleaseGil);
  module.def("compute_group_scores", &compute_group_scores, kReleaseGil);
  module.attr("SEGMENT_ENTRIES") = kSegmentEntries;
  module.attr("GROUP_SIZE") = cuda::kGroupSize;
  module.attr("MIN_SEARCH_DIM") = cuda::GroupMaximaJob::kMinDim;
  module.attr("MAX_SEARCH_DIM") = cuda::GroupMaximaJob::kMaxDim;
}

}  // namespace graphemb::bindings
