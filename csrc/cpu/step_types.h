// The data of one step of the CPU kernels: up to kMaxCenters x kMaxContexts entries of a tile.
#pragma once

#include <vector>

#include "core/tile.h"

namespace graphemb::cpu {

constexpr int kMaxCenters = kCpuTileRows;
// A tile with more contexts is processed in several steps.
constexpr int kMaxContexts = 64;

struct alignas(64) TileStep {
  int center_count, context_count, first_context, first_new_context;
  float* center[kMaxCenters];
  float* context[kMaxContexts];
  float center_damping[kMaxCenters], context_damping[kMaxContexts];
};

using ScoreMatrix = float[kMaxCenters][kMaxContexts];

// A step's gradient, scaled by the learning rate. `coefficients` initially holds the scores.
struct alignas(64) StepGradient {
  ScoreMatrix coefficients;
  // Weight decay: `center_decay` is the fraction subtracted from each center. `context_factors` is
  // 1 minus that fraction for each context in SGD, and its negation in the gradient pass.
  float context_factors[kMaxContexts], center_decay[kMaxCenters];
};

// The rows of the gradients to which a step adds.
struct Destinations {
  float* center[kMaxCenters];
  float* context[kMaxContexts];
};

struct RecordedStep {
  TileStep step;
  StepGradient gradient;
  Destinations destinations;
};

// The steps of a range of tasks, in order. Its memory is reused after `clear`.
class StepLog {
 public:
  // Out of line, so that std::vector is compiled for the baseline instruction set only.
  RecordedStep& append();

  GRAPHEMB_INLINE void clear() { size_ = 0; }
  GRAPHEMB_INLINE const RecordedStep* begin() const { return begin_; }
  GRAPHEMB_INLINE const RecordedStep* end() const { return begin_ + size_; }

 private:
  std::vector<RecordedStep> steps_;
  RecordedStep* begin_ = nullptr;
  size_t size_ = 0;
};

}  // namespace graphemb::cpu
