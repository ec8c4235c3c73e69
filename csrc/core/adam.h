// Adam (Kingma and Ba 2015) on the rows that a sparse gradient lists.
#pragma once

#include <math.h>

#include "core/common.h"

namespace graphemb {

// An Adam beta, stored as 1 - beta and log(beta), which keep their precision in float32.
struct DecayRate {
  float complement, logarithm;

  explicit DecayRate(double beta) : complement(1 - beta), logarithm(log(beta)) {}

  GRAPHEMB_INLINE float compute_bias_correction(float step) const {
    return -expm1f(step * logarithm);
  }
};

struct AdamJob {
  int64_t entry_count, row_count, dim;
  const int64_t* indices;  // [entry_count]; on the CPU, distinct
  const float* gradient;   // [entry_count, dim]
  float *weight, *mean, *mean_square;
  const float* step;         // the step count, including this step
  const float* rate_tensor;  // overrides `rate` if not null; read at each CUDA graph replay
  float rate;
  DecayRate beta1, beta2;
  float epsilon;
  // On a GPU, scratch for merging repeated indices: [row_count], and [entry_count, dim] zeros.
  int32_t* representatives;
  float* sums;

  struct Scales {
    float step_size, inverse_deviation;
  };

  GRAPHEMB_INLINE bool is_valid(int64_t row) const { return row >= 0 && row < row_count; }

  GRAPHEMB_INLINE Scales compute_scales() const {
    return {(rate_tensor ? *rate_tensor : rate) / beta1.compute_bias_correction(*step),
            1 / sqrtf(beta2.compute_bias_correction(*step))};
  }

  GRAPHEMB_INLINE void update_value(Scales scales, float derivative, float& value,
                                    float& first_moment, float& second_moment) const {
    first_moment += beta1.complement * (derivative - first_moment);
    second_moment += beta2.complement * (derivative * derivative - second_moment);
    value -= scales.step_size * first_moment /
             (sqrtf(second_moment) * scales.inverse_deviation + epsilon);
  }
};

}  // namespace graphemb
