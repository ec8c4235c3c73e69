// The hot loops. Their source files are compiled once for each value of GRAPHEMB_SIMD. All
// else that they define has internal linkage or is forced inline, so that no code for a wide
// instruction set can leak into another path.
#pragma once

#include "backend.h"
#include "cpu/hot_rows.h"
#include "cpu/step_types.h"

namespace graphemb::cpu {

template <Simd kSimd>
struct Kernels {
  template <typename Policy, typename Id>
  static void draw_walks(const WalkJob<Policy, Id>& job, int64_t begin, int64_t end);

  template <typename Samples>
  static void run_sgd(const TrainJob<Samples>& job, ThreadLocalRows& center,
                      ThreadLocalRows& context, int64_t begin, int64_t end);

  template <typename Samples>
  static void measure_loss(const TrainJob<Samples>& job, int64_t begin, int64_t end);

  // The gradient of frozen rows goes to `discarded_row`.
  template <typename Samples>
  static void record_steps(const TrainJob<Samples>& job, int64_t begin, int64_t end,
                           float* discarded_row, StepLog& log);

  // Adds the gradient of columns [begin, end), which must span at least one vector.
  static void add_gradient(const StepLog& log, int64_t begin, int64_t end);

  static void update_rows(const AdamJob& job, int64_t begin, int64_t end);

  template <typename Value>
  static void multiply_sparse(const SparseProductJob<Value>& job, int64_t begin, int64_t end);

  static void multiply_dense(const DenseProductJob& job, int64_t block);

  // Draws walks [begin, end) of `range`. With `is_shared`, other threads count in the same row.
  static void draw_anonymous_walks(const AnonymousWalkJob& job, int64_t range, int64_t begin,
                                   int64_t end, bool is_shared);
};

}  // namespace graphemb::cpu
