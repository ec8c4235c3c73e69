// The arithmetic on a TileStep that SGD and the gradient share on the CPU. Both passes over a tile
// keep 12 vectors in registers, or 24 with AVX-512.
#pragma once

#include "cpu/kernels.h"
#include "cpu/logistic.h"

namespace graphemb::cpu {
namespace {

// Calls `body` with the number of lanes to use for rows of `dim` columns, as a constant.
template <Simd kSimd, typename Body>
GRAPHEMB_INLINE void dispatch_width([[maybe_unused]] int64_t dim, const Body& body) {
  if constexpr (kSimd == Simd::kBaseline) {
    if (dim < count_lanes(kSimd)) return body(std::integral_constant<int, 1>());
  }
  body(std::integral_constant<int, count_lanes(kSimd)>());
}

// A row is read in full vectors. If `dim` is not a multiple of kWidth, the last vector overlaps the
// previous one, and `tail_mask` is 1 in its non-overlapping lanes.
template <int kWidth>
struct ColumnLayout {
  int64_t dim, vector_columns;
  Floats<kWidth> tail_mask;

  explicit ColumnLayout(int64_t dim) : dim(dim), vector_columns(dim - dim % kWidth), tail_mask{} {
    for (int lane = 0; lane < kWidth; ++lane) {
      tail_mask[lane] = dim - kWidth + lane >= vector_columns;
    }
  }
};

// Prefetches the rows of a step in small batches, to avoid saturating the memory system.
struct Prefetcher {
  const TileStep& step;
  int64_t dim;
  int next_row;  // negative for center rows

  GRAPHEMB_INLINE int count_remaining() const {
    return step.context_count - step.first_new_context - next_row;
  }

  GRAPHEMB_INLINE void prefetch_rows(int row_count) {
    for (row_count = min(row_count, count_remaining()); row_count > 0; --row_count, ++next_row) {
      const float* row =
          next_row < 0 ? step.center[~next_row] : step.context[step.first_new_context + next_row];
      for (int64_t column = 0; column < dim; column += 16) __builtin_prefetch(row + column, 1);
      if (dim % 16) __builtin_prefetch(row + dim - 1, 1);
    }
  }
};

template <int kWidth, int kRows, typename Callback>
GRAPHEMB_INLINE void compute_row_scores(const ColumnLayout<kWidth>& columns, float* const* center,
                                        const TileStep& step, float (*scores)[kMaxContexts],
                                        const Callback& before_block) {
  for (int k = 0; k < step.context_count; k += 4) {
    before_block();
    Floats<kWidth> sums[kRows][4] = {};
    const auto accumulate = [&](int64_t column, auto mask) __attribute__((always_inline)) {
      Floats<kWidth> x[kRows];
      GRAPHEMB_UNROLL for (int i = 0; i < kRows; ++i) {
        x[i] = load<kWidth>(center[i] + column) * mask;
      }
      GRAPHEMB_UNROLL for (int j = 0; j < 4; ++j) {
        const Floats<kWidth> y = load<kWidth>(step.context[k + j] + column);
        GRAPHEMB_UNROLL for (int i = 0; i < kRows; ++i) sums[i][j] += x[i] * y;
      }
    };
    int64_t column = 0;
    do accumulate(column, 1.0f);
    while ((column += kWidth) < columns.vector_columns);
    if (columns.vector_columns < columns.dim) accumulate(columns.dim - kWidth, columns.tail_mask);
    GRAPHEMB_UNROLL for (int i = 0; i < kRows; ++i)
        store<4>(scores[i] + k, sum_lanes_of_four<kWidth>(sums[i]));
  }
}

// Adds a step's update of kDepth column vectors to `destinations`, or in place if that is nullptr.
template <int kWidth, int kRows, int kDepth, bool kIsDamped, typename Target, typename Mask>
GRAPHEMB_INLINE void update_slice(const TileStep& step, const StepGradient& gradient,
                                  [[maybe_unused]] Target destinations, int64_t column, Mask mask) {
  constexpr bool kInPlace = std::is_null_pointer_v<Target>;
  Floats<kWidth> x[kRows][kDepth], center_delta[kRows][kDepth];
  GRAPHEMB_UNROLL for (int i = 0; i < kRows; ++i) {
    GRAPHEMB_UNROLL for (int j = 0; j < kDepth; ++j) {
      x[i][j] = load<kWidth>(step.center[i] + column + j * kWidth) * mask;
      center_delta[i][j] = -gradient.center_decay[i] * x[i][j];
    }
  }
  const int context_count = step.context_count;
  int k = 0;
  do {
    float* const row = step.context[k] + column;
    float* destination = row;
    if constexpr (!kInPlace) destination = destinations->context[k] + column;
    Floats<kWidth> y[kDepth], updated[kDepth];
    GRAPHEMB_UNROLL for (int j = 0; j < kDepth; ++j) {
      y[j] = load<kWidth>(row + j * kWidth);
      updated[j] = gradient.context_factors[k] * y[j];
      if constexpr (!kInPlace) {
        updated[j] = load<kWidth>(destination + j * kWidth) + mask * updated[j];
      } else if constexpr (!std::is_scalar_v<Mask>) {
        updated[j] = y[j] + mask * (updated[j] - y[j]);
      }
    }
    GRAPHEMB_UNROLL for (int i = 0; i < kRows; ++i) {
      const float coefficient = gradient.coefficients[i][k];
      GRAPHEMB_UNROLL for (int j = 0; j < kDepth; ++j) {
        center_delta[i][j] += coefficient * y[j], updated[j] += coefficient * x[i][j];
      }
    }
    const float damping = step.context_damping[k];
    GRAPHEMB_UNROLL for (int j = 0; j < kDepth; ++j) {
      store<kWidth>(destination + j * kWidth,
                    kIsDamped ? y[j] + damping * (updated[j] - y[j]) : updated[j]);
    }
  } while (++k < context_count);
  GRAPHEMB_UNROLL for (int i = 0; i < kRows; ++i) {
    float* row = step.center[i] + column;
    if constexpr (!kInPlace) row = destinations->center[i] + column;
    const float damping = kIsDamped ? step.center_damping[i] : 1;
    GRAPHEMB_UNROLL for (int j = 0; j < kDepth; ++j) {
      store<kWidth>(row + j * kWidth,
                    load<kWidth>(row + j * kWidth) + center_delta[i][j] * mask * damping);
    }
  }
}

// `prefetcher` is nullptr, or points to a Prefetcher that advances between blocks of scores.
template <int kWidth, int kRows, typename PrefetcherPointer>
void compute_scores(const ColumnLayout<kWidth>& columns, const TileStep& step, ScoreMatrix& scores,
                    [[maybe_unused]] PrefetcherPointer prefetcher) {
  const auto prefetch = [&]() __attribute__((always_inline)) {
    if constexpr (!std::is_null_pointer_v<PrefetcherPointer>) {
      prefetcher->prefetch_rows(2 * count_register_banks(kWidth));
    }
  };
  constexpr int kFirstRows = kRows <= 3 * count_register_banks(kWidth) ? kRows : (kRows + 1) / 2;
  compute_row_scores<kWidth, kFirstRows>(columns, step.center, step, scores, prefetch);
  if constexpr (kRows > kFirstRows) {
    compute_row_scores<kWidth, kRows - kFirstRows>(columns, step.center + kFirstRows, step,
                                                   scores + kFirstRows, prefetch);
  }
}

// Iterates over the steps of a range of tasks.
template <typename Samples>
struct StepCursor {
  using Tile = typename Samples::template Tile<kMaxCenters>;

  const TrainJob<Samples>* job;
  int64_t task, end;
  Tile tile;
  int first_context = 0;

  StepCursor(const TrainJob<Samples>& job, int64_t begin, int64_t end)
      : job(&job), task(begin), end(end), tile(job.samples, begin) {
    skip_finished_tasks();
  }

  void advance() {
    if ((first_context += kMaxContexts) < tile.context_count) return;
    first_context = 0;
    tile.advance();
    skip_finished_tasks();
  }

  void skip_finished_tasks() {
    while (tile.is_done() && ++task < end) tile = Tile(job->samples, task);
  }

  void locate_rows(TileStep& step, ThreadLocalRows& center_rows, ThreadLocalRows& context_rows,
                   bool is_damped) const {
    if (task >= end) {
      step.center_count = step.context_count = step.first_new_context = 0;
      return;
    }
    const Tile local_tile = tile;
    const int first = first_context,
              context_count = min(kMaxContexts, local_tile.context_count - first);
    step.center_count = local_tile.center_count, step.context_count = context_count;
    step.first_context = first;
    step.first_new_context = min(max(local_tile.get_first_new_context() - first, 0), context_count);
    const auto get_center_id = [&](int i) { return local_tile.get_center(i); };
    const auto get_context_id = [&](int k) { return local_tile.get_context(first + k); };
    center_rows.find_rows(local_tile.center_count, get_center_id, step.center);
    context_rows.find_rows(context_count, get_context_id, step.context);
    if (is_damped) {
      const auto get_damping = [rate = job->get_rate(task)](const Table& table, Node id) {
        return table.compute_damping(table.clamp_row(id), rate);
      };
      for (int i = 0; i < local_tile.center_count; ++i) {
        step.center_damping[i] = get_damping(job->center, get_center_id(i));
      }
      for (int k = 0; k < context_count; ++k) {
        step.context_damping[k] = get_damping(job->context, get_context_id(k));
      }
    }
    for (int k = context_count; k % 4; ++k) step.context[k] = step.context[0];
  }
};

// The entry weights of center i with kWidth consecutive contexts.
template <int kWidth>
struct WeightVectors {
  Floats<kWidth> positive, negative;

  template <typename Tile>
  GRAPHEMB_INLINE WeightVectors(const Tile& tile, int i, int first_context) {
    float positives[kWidth], negatives[kWidth];
    GRAPHEMB_VECTORIZE
    for (int lane = 0; lane < kWidth; ++lane) {
      const EntryWeights weights = tile.get_weights(i, first_context + lane);
      positives[lane] = weights.positive, negatives[lane] = weights.negative;
    }
    positive = load<kWidth>(positives), negative = load<kWidth>(negatives);
  }
};

// Replaces the scores in `gradient` with the coefficients of an update at learning rate `rate`.
template <int kWidth, int kRows, Pass kPass, typename Job, typename Tile>
void convert_scores_to_gradient(const Job& job, Tile tile, const TileStep& step, float rate,
                                StepGradient& gradient) {
  constexpr bool kIsUpdate = kPass == Pass::kUpdate;
  tile.center_count = kRows;  // unchanged, but now a compile-time constant
  const int first_context = step.first_context, context_count = step.context_count;
  const float weight_decay = job.weight_decay, score_offset = job.score_offset;
  float scale[kRows];
  GRAPHEMB_UNROLL for (int i = 0; i < kRows; ++i) {
    scale[i] = kIsUpdate ? rate * compute_step_scale(tile, i, rate) : rate;
    gradient.center_decay[i] =
        first_context == 0 ? scale[i] * weight_decay * tile.get_decay_weight(i) : 0;
  }
  for (int k = 0; k < context_count; k += kWidth) {
    Floats<kWidth> decay_weights = {};
    GRAPHEMB_UNROLL for (int i = 0; i < kRows; ++i) {
      const auto [positive, negative] = WeightVectors<kWidth>(tile, i, first_context + k);
      const Floats<kWidth> score = load<kWidth>(gradient.coefficients[i] + k) + score_offset;
      const Floats<kWidth> slope =
          kIsUpdate
              ? compute_negative_gradient(positive, negative, score, compute_sigmoid<kWidth>(score))
              : compute_negative_gradient(positive, negative, score,
                                          compute_precise_sigmoid<kWidth>(score), INFINITY);
      store<kWidth>(gradient.coefficients[i] + k, scale[i] * slope);
      decay_weights += scale[i] * (positive + tile.get_negative_decay() * negative);
    }
    store<kWidth>(gradient.context_factors + k,
                  (kIsUpdate ? 1.0f : 0.0f) - weight_decay * decay_weights);
  }
}

}  // namespace
}  // namespace graphemb::cpu
