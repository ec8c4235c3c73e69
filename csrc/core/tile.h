// The unit of fused training, shared by negative sampling, hierarchical softmax and LINE.
//
// A tile is a few center rows against a list of context rows. The names are skip-gram's. In LINE
// the centers are edge sources and the contexts are edge targets; in hierarchical softmax the
// centers are inner nodes of the Huffman tree. Negative samples count as contexts.
//
// Entry (i, k), with score s = center[i] . context[k], adds to the loss
//   positive * softplus(-s) + negative * softplus(s)
// and, with weight decay,
//   weight_decay / 2 * (positive + negative_decay * negative) * (|center[i]|^2 + |context[k]|^2).
// A tile takes one SGD step on the sum of its entries. That is three small matrix products, in
// which each row is loaded once and used many times.
//
// An objective is a samples type. Its `Tile<kMaxCenters>` is a cursor over the tiles of one task.
// Each backend chooses kMaxCenters; the total loss does not depend on it.
//   Tile(samples, task), is_done(), advance()
//   center_count, context_count
//   get_center(i), get_context(k)   row indices in the two tables
//   kCentersRepeat                  whether duplicate centers are frequent enough to check for
//   get_first_new_context()         contexts before this index were also in the previous tile
//   get_weights(i, k)               `positive` and `negative`
//   get_pair_weight(i)              the sum of center i's positive weights
//   get_new_pair_weight(i)          the part of that sum that no earlier tile has counted
//   get_negative_decay()            `negative_decay` above
//   get_decay_weight(i)             center i's sum of positive + negative_decay * negative
#pragma once

#include <math.h>

#include "core/row_set.h"

namespace graphemb {

// The centers in a tile: what fits in a CPU's vector registers, and the rows of a CUDA fragment.
constexpr int kCpuTileRows = 6, kCudaTileRows = 16;

// Weight decay counts this many negatives for each pair, regardless of how many are drawn.
constexpr float kDecayedNegatives = 5;

struct EntryWeights {
  float positive, negative;
};

// SGD skips entries with |score| above this, as word2vec does above 6, so that an overshoot cannot
// diverge. Scores in stable training are far smaller.
constexpr float kMaxScore = 20;

// Returns -d(entry loss)/d(score), or 0 if |score| >= `max_score`. `Real` is a float or a vector.
template <typename Real>
GRAPHEMB_INLINE Real compute_negative_gradient(Real positive, Real negative, Real score,
                                               Real sigmoid, float max_score = kMaxScore) {
  const Real slope = positive - (positive + negative) * sigmoid;
  return score * score < max_score * max_score ? slope : Real{};
}

template <typename Real>
GRAPHEMB_INLINE Real compute_entry_loss(Real positive, Real negative, Real score, Real softplus) {
  return positive * (softplus - score) + negative * softplus;
}

GRAPHEMB_INLINE float compute_entry_loss(EntryWeights weights, float score) {
  const float softplus = max(score, 0.0f) + logf(1 + expf(min(score, -score)));
  return compute_entry_loss(weights.positive, weights.negative, score, softplus);
}

// A tile's scores are computed before any update, so a row with a large `pair_weight` (from a wide
// window, or a node repeated by a self-loop) would overshoot. Returns a factor in (0, 1] for the
// row's entries that bounds its step at the default rate, and reaches 1 as `rate` decays.
GRAPHEMB_INLINE float compute_overshoot_damping(float rate, float pair_weight) {
  constexpr float kDefaultRate = 0.025f, kMaxStep = 0.3f;
  const float ratio = kMaxStep / max(min(rate, kDefaultRate) * pair_weight, kMaxStep);
  // The exponent is 1.5, since the contexts of such a tile tend to repeat as well.
  return ratio * sqrtf(ratio);
}

constexpr int kMaxHotRows = 1023;

struct Table {
  float* data;
  int64_t row_count;
  // The maximum learning rate of each row, or null. It is low for a row that many workers update
  // concurrently from stale values, and 0 for a frozen row.
  const float* max_rate;
  // For CPU threads, or null: a slot in [1, hot_row_count] for each row that threads copy, and 0
  // for other rows. See cpu/hot_rows.h.
  const int32_t* hot_slots;
  int hot_row_count;
  // For a sparse `gradient`, the rows that the loss reads; `gradient` has one row for each.
  RowSet used_rows = {};
  float* gradient = nullptr;

  // Maps an out-of-range id to row 0.
  GRAPHEMB_INLINE int64_t clamp_row(Node id) const { return id >= 0 && id < row_count ? id : 0; }

  GRAPHEMB_INLINE void mark_used(int64_t row) const {
    if (used_rows.bits) used_rows.insert(row);
  }

  GRAPHEMB_INLINE float* find_gradient(int64_t row, int64_t dim) const {
    return gradient + (used_rows.bits ? used_rows.get_rank(row) : row) * dim;
  }

  GRAPHEMB_INLINE float compute_damping(int64_t row, float rate) const {
    // `max_rate` compensates only for staleness, so a `rate` above 0.05 is not damped further.
    return max_rate ? min(1.0f, max_rate[row] / min(rate, 0.05f)) : 1.0f;
  }
};

// SGD measures the loss on one task in this many.
constexpr int64_t kLossInterval = 16;

enum class Pass {
  // SGD on the tables. The loss is measured on a sample of the tasks, without the weight decay.
  kUpdate,
  // The loss of every task, with the weight decay. Fills the tables' `used_rows`.
  kLoss,
  // Adds the loss's exact gradient, times `gradient_scale`, to the tables' `gradient`.
  kGradient,
};

template <typename Samples>
struct TrainJob {
  Pass pass;
  Samples samples;
  int64_t task_count;
  Table center, context;
  int64_t dim;
  float first_rate, last_rate, weight_decay;
  float score_offset;  // added to every score
  // For each measured task, the sum of the loss and the total pair weight.
  float* losses;
  const float* gradient_scale = nullptr;

  GRAPHEMB_INLINE float get_rate(int64_t task) const {
    return first_rate + (last_rate - first_rate) * (static_cast<float>(task) / task_count);
  }

  GRAPHEMB_INLINE float* get_loss_slot(int64_t task) const {
    if (pass != Pass::kUpdate) return pass == Pass::kLoss ? losses + 2 * task : nullptr;
    return task % kLossInterval == 0 ? losses + 2 * (task / kLossInterval) : nullptr;
  }
};

// The SGD factor for the entries of center i. Duplicates are weighted as in a CPU tile; otherwise a
// node of a small component would learn much more slowly with a larger kMaxCenters.
template <template <int> class Tile, int kMaxCenters>
GRAPHEMB_INLINE float compute_step_scale(const Tile<kMaxCenters>& tile, int i, float rate) {
  constexpr float kRepeatWeight = (kCpuTileRows - 1.0f) / (kMaxCenters - 1);
  int repeat_count = 0;
  if constexpr (Tile<kMaxCenters>::kCentersRepeat) {
    for (int j = 0; j < tile.center_count; ++j) {
      repeat_count += (j != i) & (tile.get_center(j) == tile.get_center(i));
    }
  }
  return compute_overshoot_damping(rate,
                                   (1 + kRepeatWeight * repeat_count) * tile.get_pair_weight(i));
}

}  // namespace graphemb
