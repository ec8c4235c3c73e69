// SGD on the CPU. Threads update the tables without locks; each update prefetches the next tile.
#include "cpu/step_kernels.h"

namespace graphemb::cpu {
namespace {

template <int kWidth, int kRows, bool kIsDamped>
void apply_step(const ColumnLayout<kWidth>& columns, const TileStep& step,
                const StepGradient& gradient, const TileStep& next_step) {
  Prefetcher prefetcher{next_step, columns.dim, -next_step.center_count};
  constexpr int kDepth = count_register_banks(kWidth), kSlice = kDepth * kWidth;
  const int rows_per_slice = ceil_div(prefetcher.count_remaining(),
                                      max(1, static_cast<int>(columns.vector_columns / kSlice)));
  int64_t column = 0;
  for (; column + kSlice <= columns.vector_columns; column += kSlice) {
    prefetcher.prefetch_rows(rows_per_slice);
    update_slice<kWidth, kRows, kDepth, kIsDamped>(step, gradient, nullptr, column, 1.0f);
  }
  if (kDepth > 1 && column < columns.vector_columns) {
    prefetcher.prefetch_rows(rows_per_slice);
    update_slice<kWidth, kRows, 1, kIsDamped>(step, gradient, nullptr, column, 1.0f);
  }
  if (columns.vector_columns < columns.dim) {
    update_slice<kWidth, kRows, 1, kIsDamped>(step, gradient, nullptr, columns.dim - kWidth,
                                              columns.tail_mask);
  }
}

template <typename Tile>
void add_loss(const Tile& tile, const TileStep& step, const ScoreMatrix& scores, float score_offset,
              float* slot) {
  for (int i = 0; i < step.center_count; ++i) {
    for (int k = 0; k < step.context_count; ++k) {
      const EntryWeights weights = tile.get_weights(i, step.first_context + k);
      if (weights.positive + weights.negative > 0) {
        slot[0] += compute_entry_loss(weights, scores[i][k] + score_offset);
      }
    }
    if (step.first_context == 0) slot[1] += tile.get_new_pair_weight(i);
  }
}

template <int kWidth, typename Samples>
void train_range(const TrainJob<Samples>& job, ThreadLocalRows& center, ThreadLocalRows& context,
                 int64_t begin, int64_t end) {
  const ColumnLayout<kWidth> columns(job.dim);
  const bool is_damped = job.center.max_rate || job.context.max_rate;
  StepGradient gradient = {};
  ScoreMatrix& scores = gradient.coefficients;
  TileStep steps[2];
  StepCursor<Samples> cursor(job, begin, end);
  cursor.locate_rows(steps[0], center, context, is_damped);
  for (int buffer = 0; cursor.task < end; buffer ^= 1) {
    const TileStep& step = steps[buffer];
    dispatch_count<kMaxCenters>(step.center_count, [&](auto row_count) {
      compute_scores<kWidth, row_count()>(columns, step, scores, nullptr);
      if (float* slot = job.get_loss_slot(cursor.task)) {
        add_loss(cursor.tile, step, scores, job.score_offset, slot);
      }
      convert_scores_to_gradient<kWidth, row_count(), Pass::kUpdate>(
          job, cursor.tile, step, job.get_rate(cursor.task), gradient);
    });
    cursor.advance();
    cursor.locate_rows(steps[buffer ^ 1], center, context, is_damped);
    dispatch_count<kMaxCenters>(step.center_count, [&](auto row_count) {
      is_damped
          ? apply_step<kWidth, row_count(), true>(columns, step, gradient, steps[buffer ^ 1])
          : apply_step<kWidth, row_count(), false>(columns, step, gradient, steps[buffer ^ 1]);
    });
  }
}

}  // namespace

template <Simd kSimd>
template <typename Samples>
void Kernels<kSimd>::run_sgd(const TrainJob<Samples>& job, ThreadLocalRows& center,
                             ThreadLocalRows& context, int64_t begin, int64_t end) {
  dispatch_width<kSimd>(
      job.dim, [&](auto width) { train_range<width()>(job, center, context, begin, end); });
}

#define GRAPHEMB_TRAIN(Job)                                                         \
  template void Kernels<Simd::GRAPHEMB_SIMD>::run_sgd(const Job&, ThreadLocalRows&, \
                                                      ThreadLocalRows&, int64_t, int64_t);
GRAPHEMB_TRAIN_JOBS(GRAPHEMB_TRAIN)

}  // namespace graphemb::cpu
