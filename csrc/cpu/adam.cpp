// Sparse Adam on the CPU. Each row is a cache miss in three tables, so later rows are prefetched.
#include "cpu/kernels.h"

namespace graphemb::cpu {

template <Simd kSimd>
void Kernels<kSimd>::update_rows(const AdamJob& shared_job, int64_t begin, int64_t end) {
  constexpr int64_t kPrefetchDistance = 2, kLineColumns = 16, kPrefetchedColumns = 256;
  const AdamJob job = shared_job;
  const AdamJob::Scales scales = job.compute_scales();
  for (int64_t entry = begin; entry < end; ++entry) {
    const int64_t row = job.indices[entry],
                  prefetch_row = job.indices[min(entry + kPrefetchDistance, end - 1)];
    if (!job.is_valid(row)) continue;
    const int64_t prefetch_width =
        job.is_valid(prefetch_row) ? min(job.dim, kPrefetchedColumns) : 0;
    for (int64_t column = 0; column < prefetch_width; column += kLineColumns) {
      __builtin_prefetch(job.weight + prefetch_row * job.dim + column, 1);
      __builtin_prefetch(job.mean + prefetch_row * job.dim + column, 1);
      __builtin_prefetch(job.mean_square + prefetch_row * job.dim + column, 1);
    }
    const float* const gradient = job.gradient + entry * job.dim;
    float *const weight = job.weight + row * job.dim, *const mean = job.mean + row * job.dim;
    float* const mean_square = job.mean_square + row * job.dim;
    GRAPHEMB_VECTORIZE
    for (int64_t i = 0; i < job.dim; ++i) {
      job.update_value(scales, gradient[i], weight[i], mean[i], mean_square[i]);
    }
  }
}

template void Kernels<Simd::GRAPHEMB_SIMD>::update_rows(const AdamJob&, int64_t, int64_t);

}  // namespace graphemb::cpu
