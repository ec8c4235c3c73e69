// Sparse Adam, for a gradient with duplicate rows. Sorting would assign all of a hub's entries to
// one warp, so three kernels merge them instead: one entry of each row is elected as its
// representative, the others are added to its sum, and the representative updates the row.
//
// A warp processes 128 columns of an entry. A lane's four are 32 apart, so accesses are coalesced.
#include "cuda/launch.cuh"

namespace graphemb::cuda {
namespace {

constexpr int kBlockThreads = 256, kColumnsPerLane = 4, kColumns = kColumnsPerLane * kWarpSize;

GRAPHEMB_INLINE int64_t count_warps(const AdamJob& job) {
  return job.entry_count * ceil_div<int64_t>(job.dim, kColumns);
}

// Calls body(entry, row, first column) for each of this thread's parts of the gradient.
template <typename Body>
__device__ __forceinline__ void for_each_part(const AdamJob& job, const Body& body) {
  const int64_t slab_count = ceil_div<int64_t>(job.dim, kColumns), warp_count = count_warps(job);
  for (int64_t warp = get_thread_index() / kWarpSize; warp < warp_count;
       warp += count_grid_threads() / kWarpSize) {
    const int64_t entry = slab_count == 1 ? warp : warp / slab_count, row = job.indices[entry];
    if (job.is_valid(row)) {
      body(entry, row, (warp - entry * slab_count) * kColumns + threadIdx.x % kWarpSize);
    }
  }
}

__global__ void __launch_bounds__(kBlockThreads) elect_kernel(const AdamJob job) {
  for (int64_t i = get_thread_index(); i < job.entry_count; i += count_grid_threads()) {
    // Any entry may be elected. In reverse order, it is rarely the gradient's trailing padding.
    const int32_t entry = static_cast<int32_t>(job.entry_count - 1 - i);
    const int64_t row = job.indices[entry];
    if (job.is_valid(row)) store_relaxed(job.representatives + row, entry);
  }
}

__global__ void __launch_bounds__(kBlockThreads) merge_kernel(const AdamJob job) {
  for_each_part(job, [&](int64_t entry, int64_t row, int64_t column) {
    const int64_t representative = job.representatives[row];
    if (representative == entry) return;
    float values[kColumnsPerLane];
#pragma unroll
    for (int j = 0; j < kColumnsPerLane; ++j) {
      const int64_t lane_column = column + j * kWarpSize;
      values[j] = lane_column < job.dim ? job.gradient[entry * job.dim + lane_column] : 0;
    }
#pragma unroll
    for (int j = 0; j < kColumnsPerLane; ++j) {
      if (values[j] == 0) continue;
      atomicAdd(job.sums + representative * job.dim + column + j * kWarpSize, values[j]);
    }
  });
}

__global__ void __launch_bounds__(kBlockThreads) update_kernel(const AdamJob job) {
  const AdamJob::Scales scales = job.compute_scales();
  for_each_part(job, [&](int64_t entry, int64_t row, int64_t column) {
    if (job.representatives[row] != entry) return;
    float derivative[kColumnsPerLane], weight[kColumnsPerLane], mean[kColumnsPerLane],
        mean_square[kColumnsPerLane];
#pragma unroll
    for (int j = 0; j < kColumnsPerLane; ++j) {
      const int64_t lane_column = min(column + j * kWarpSize, job.dim - 1);
      const int64_t source = entry * job.dim + lane_column, target = row * job.dim + lane_column;
      derivative[j] = job.gradient[source] + job.sums[source];
      weight[j] = job.weight[target], mean[j] = job.mean[target];
      mean_square[j] = job.mean_square[target];
    }
#pragma unroll
    for (int j = 0; j < kColumnsPerLane; ++j) {
      if (column + j * kWarpSize >= job.dim) break;
      const int64_t target = row * job.dim + column + j * kWarpSize;
      job.update_value(scales, derivative[j], weight[j], mean[j], mean_square[j]);
      job.weight[target] = weight[j], job.mean[target] = mean[j];
      job.mean_square[target] = mean_square[j];
    }
  });
}

}  // namespace

void run(const AdamJob& job, const Launch& launch) {
  const int64_t block_count = ceil_div<int64_t>(count_warps(job) * kWarpSize, kBlockThreads);
  launch_kernel(elect_kernel, job, ceil_div<int64_t>(job.entry_count, kBlockThreads), kBlockThreads,
                0, launch);
  launch_kernel(merge_kernel, job, block_count, kBlockThreads, 0, launch);
  launch_kernel(update_kernel, job, block_count, kBlockThreads, 0, launch);
}

}  // namespace graphemb::cuda
