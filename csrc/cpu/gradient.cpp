// The loss of tiles and its gradient on the CPU, for autograd.
#include "cpu/step_kernels.h"

namespace graphemb::cpu {
namespace {

// Calls body(cursor, step, row_count, compute_scores) for each step of the tasks [begin, end).
// `row_count` is the center count as a constant; compute_scores(matrix) writes the step's scores.
template <int kWidth, typename Samples, typename Body>
GRAPHEMB_INLINE void for_each_step(const TrainJob<Samples>& job, int64_t begin, int64_t end,
                                   const Body& body) {
  const ColumnLayout<kWidth> columns(job.dim);
  ThreadLocalRows center(job.center, job.dim), context(job.context, job.dim);
  TileStep steps[2];
  StepCursor<Samples> next_cursor(job, begin, end);
  next_cursor.locate_rows(steps[0], center, context, false);
  for (int buffer = 0; next_cursor.task < end; buffer ^= 1) {
    const StepCursor<Samples> cursor = next_cursor;
    next_cursor.advance();
    next_cursor.locate_rows(steps[buffer ^ 1], center, context, false);
    Prefetcher prefetcher{steps[buffer ^ 1], job.dim, -steps[buffer ^ 1].center_count};
    dispatch_count<kMaxCenters>(steps[buffer].center_count, [&](auto row_count) {
      body(cursor, steps[buffer], row_count, [&](ScoreMatrix& scores) {
        compute_scores<kWidth, row_count()>(columns, steps[buffer], scores, &prefetcher);
      });
    });
  }
}

// Writes the squared norms of `rows` to `squares`, with `count` rounded up to a multiple of four.
template <int kWidth>
GRAPHEMB_INLINE void compute_squares(const ColumnLayout<kWidth>& columns, float* const* rows,
                                     int count, float* squares) {
  for (int k = 0; k < count; k += 4) {
    Floats<kWidth> sums[4] = {};
    const auto accumulate = [&](int64_t column, auto mask) __attribute__((always_inline)) {
      GRAPHEMB_UNROLL for (int j = 0; j < 4; ++j) {
        const Floats<kWidth> y = load<kWidth>(rows[min(k + j, count - 1)] + column);
        sums[j] += y * y * mask;
      }
    };
    for (int64_t column = 0; column < columns.vector_columns; column += kWidth) {
      accumulate(column, 1.0f);
    }
    if (columns.vector_columns < columns.dim) accumulate(columns.dim - kWidth, columns.tail_mask);
    store<4>(squares + k, sum_lanes_of_four<kWidth>(sums));
  }
}

template <int kWidth, typename Samples>
void measure_range_loss(const TrainJob<Samples>& job, int64_t begin, int64_t end) {
  const ColumnLayout<kWidth> columns(job.dim);
  alignas(64) ScoreMatrix scores = {};
  alignas(64) float center_squares[kMaxCenters + 3] = {}, context_squares[kMaxContexts] = {};
  Floats<kWidth> lane_indices;
  for (int lane = 0; lane < kWidth; ++lane) lane_indices[lane] = lane;
  const float half_decay = job.weight_decay / 2, score_offset = job.score_offset;
  for_each_step<kWidth>(
      job, begin, end,
      [&](const auto& cursor, const TileStep& step, auto row_count, auto compute_scores) {
        const auto tile = cursor.tile;
        compute_scores(scores);
        if (half_decay > 0) {
          compute_squares(columns, step.center, row_count(), center_squares);
          compute_squares(columns, step.context, step.context_count, context_squares);
        }
        Floats<kWidth> total = {};
        for (int k = 0; k < step.context_count; k += kWidth) {
          Floats<kWidth> sum = {};
          GRAPHEMB_UNROLL for (int i = 0; i < decltype(row_count)::value; ++i) {
            const auto [positive, negative] =
                WeightVectors<kWidth>(tile, i, step.first_context + k);
            const Floats<kWidth> value = load<kWidth>(scores[i] + k) + score_offset;
            const Floats<kWidth> penalty =
                half_decay * (load<kWidth>(context_squares + k) + center_squares[i]);
            sum += compute_entry_loss(positive, negative, value, compute_softplus<kWidth>(value)) +
                   (positive + tile.get_negative_decay() * negative) * penalty;
          }
          total +=
              lane_indices < static_cast<float>(step.context_count - k) ? sum : Floats<kWidth>{};
        }
        float loss = 0, pair_weight = 0;
        for (int lane = 0; lane < kWidth; ++lane) loss += total[lane];
        for (int i = 0; i < row_count() && step.first_context == 0; ++i) {
          pair_weight += tile.get_new_pair_weight(i);
        }
        float* const slot = job.get_loss_slot(cursor.task);
        slot[0] += loss, slot[1] += pair_weight;
        for (int i = 0; i < row_count(); ++i) {
          job.center.mark_used(job.center.clamp_row(tile.get_center(i)));
        }
        for (int k = step.first_new_context; k < step.context_count; ++k) {
          job.context.mark_used(job.context.clamp_row(tile.get_context(step.first_context + k)));
        }
      });
}

template <int kWidth, typename Samples>
void record_range_steps(const TrainJob<Samples>& job, int64_t begin, int64_t end,
                        float* discarded_row, StepLog& log) {
  const auto find_destination = [&](const Table& table, Node id) {
    const int64_t row = table.clamp_row(id);
    return table.gradient && table.compute_damping(row, 1) > 0 ? table.find_gradient(row, job.dim)
                                                               : discarded_row;
  };
  for_each_step<kWidth>(
      job, begin, end,
      [&](const auto& cursor, const TileStep& step, auto row_count, auto compute_scores) {
        const auto tile = cursor.tile;
        RecordedStep& recorded = log.append();
        recorded.step = step;
        compute_scores(recorded.gradient.coefficients);
        convert_scores_to_gradient<kWidth, row_count(), Pass::kGradient>(
            job, tile, step, -*job.gradient_scale, recorded.gradient);
        for (int i = 0; i < row_count(); ++i) {
          recorded.destinations.center[i] = find_destination(job.center, tile.get_center(i));
        }
        for (int k = 0; k < step.context_count; ++k) {
          recorded.destinations.context[k] =
              find_destination(job.context, tile.get_context(step.first_context + k));
        }
      });
}

GRAPHEMB_INLINE void prefetch_line(const RecordedStep& recorded, int64_t column) {
  const TileStep& step = recorded.step;
  for (int i = 0; i < step.center_count; ++i) {
    __builtin_prefetch(step.center[i] + column);
    __builtin_prefetch(recorded.destinations.center[i] + column, 1);
  }
  for (int k = step.first_new_context; k < step.context_count; ++k) {
    __builtin_prefetch(step.context[k] + column);
    __builtin_prefetch(recorded.destinations.context[k] + column, 1);
  }
}

template <int kWidth>
void add_columns(const StepLog& log, int64_t begin, int64_t end) {
  const ColumnLayout<kWidth> columns(end - begin);
  for (const RecordedStep& recorded : log) {
    const RecordedStep* const next_recorded = &recorded + 1;
    dispatch_count<kMaxCenters>(recorded.step.center_count, [&](auto row_count) {
      const auto accumulate = [&](int64_t column, auto mask) __attribute__((always_inline)) {
        update_slice<kWidth, row_count(), 1, false>(recorded.step, recorded.gradient,
                                                    &recorded.destinations, begin + column, mask);
      };
      for (int64_t column = 0; column < columns.vector_columns; column += kWidth) {
        if (column % 16 == 0 && next_recorded != log.end()) {
          prefetch_line(*next_recorded, begin + column);
        }
        accumulate(column, 1.0f);
      }
      if (columns.vector_columns < columns.dim) accumulate(columns.dim - kWidth, columns.tail_mask);
    });
  }
}

}  // namespace

template <Simd kSimd>
template <typename Samples>
void Kernels<kSimd>::measure_loss(const TrainJob<Samples>& job, int64_t begin, int64_t end) {
  dispatch_width<kSimd>(job.dim, [&](auto width) { measure_range_loss<width()>(job, begin, end); });
}

template <Simd kSimd>
template <typename Samples>
void Kernels<kSimd>::record_steps(const TrainJob<Samples>& job, int64_t begin, int64_t end,
                                  float* discarded_row, StepLog& log) {
  dispatch_width<kSimd>(job.dim, [&](auto width) {
    record_range_steps<width()>(job, begin, end, discarded_row, log);
  });
}

template <Simd kSimd>
void Kernels<kSimd>::add_gradient(const StepLog& log, int64_t begin, int64_t end) {
  dispatch_width<kSimd>(end - begin, [&](auto width) { add_columns<width()>(log, begin, end); });
}

#define GRAPHEMB_DIFFERENTIATE(Job)                                                              \
  template void Kernels<Simd::GRAPHEMB_SIMD>::measure_loss(const Job&, int64_t, int64_t);        \
  template void Kernels<Simd::GRAPHEMB_SIMD>::record_steps(const Job&, int64_t, int64_t, float*, \
                                                           StepLog&);
GRAPHEMB_TRAIN_JOBS(GRAPHEMB_DIFFERENTIATE)
template void Kernels<Simd::GRAPHEMB_SIMD>::add_gradient(const StepLog&, int64_t, int64_t);

}  // namespace graphemb::cpu
