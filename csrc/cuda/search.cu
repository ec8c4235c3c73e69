// The exact search's kernels.
//
// Group maxima: each warp keeps up to 64 queries in registers, and the block's eight warps share
// the candidates through two stages of shared memory. Candidates are staged in such an order that
// the columns of a product that a lane receives all belong to one group, so a maximum needs no
// shuffle, and no score reaches memory.
//
// Group scores: one warp for a query and a group, with lanes along the columns.
#include <math.h>

#include "cuda/tensor_core.cuh"

namespace graphemb::cuda {
namespace {

constexpr int kBlockThreads = 256, kBlockWarps = kBlockThreads / kWarpSize;
// A panel is four groups, one for each lane of a fragment row. A part is 32 columns of a row, of
// which each of those lanes holds 16 bytes.
constexpr int kPanelGroups = 4, kPanelSize = kPanelGroups * kGroupSize, kPartColumns = 32;
constexpr int kPanelsPerTask = 64;
constexpr int kLoadsPerThread = 4, kStageSlots = kLoadsPerThread * kBlockThreads;

struct alignas(16) EightValues {
  uint32_t pairs[4];
};

struct SharedStages {
  EightValues slots[2][kStageSlots];
};

template <int kDim>
struct MaximaLayout {
  static constexpr int kParts = kDim / kPartColumns;
  static constexpr int kQueryFragments = kParts <= 4 ? 4 : 16 / kParts;
  static constexpr int kBlockQueries = kBlockWarps * kQueryFragments * kFragmentSize;
  // An octet is the eight candidates of one product: two of each group.
  static constexpr int kStageOctets = kStageSlots / (kParts * kWarpSize);
  static constexpr int kPanelStages = kPanelSize / 8 / kStageOctets;

  GRAPHEMB_INLINE static int64_t count_query_blocks(const GroupMaximaJob& job) {
    return ceil_div<int64_t>(job.query_count, kBlockQueries);
  }

  GRAPHEMB_INLINE static int64_t count_tasks(const GroupMaximaJob& job) {
    return count_query_blocks(job) *
           ceil_div<int64_t>(job.candidate_count, kPanelsPerTask * kPanelSize);
  }

  // `row` is clamped to the last row, which changes no maximum.
  __device__ __forceinline__ static const EightValues& find_values(const Float16* rows,
                                                                   int64_t row_count, int64_t row,
                                                                   int part, int lane) {
    const Float16* const first = rows + min(row, row_count - 1) * kDim + part * kPartColumns;
    return reinterpret_cast<const EightValues*>(first)[lane % 4];
  }
};

// One pair at a time. A single load would fill four adjacent registers, which the compiler would
// then interleave with another row's before every product.
__device__ __forceinline__ EightValues load_pairs(const EightValues& values) {
  const uint32_t* const pairs = values.pairs;
  return {{load_relaxed(pairs), load_relaxed(pairs + 1), load_relaxed(pairs + 2),
           load_relaxed(pairs + 3)}};
}

template <int kDim>
__device__ __forceinline__ void load_stage(const GroupMaximaJob& job, int64_t stage,
                                           EightValues (&values)[kLoadsPerThread]) {
  using Layout = MaximaLayout<kDim>;
  const int lane = threadIdx.x % kWarpSize;
  const int64_t first = stage / Layout::kPanelStages * kPanelSize + lane / 8 * kGroupSize +
                        stage % Layout::kPanelStages * 2 * Layout::kStageOctets + lane / 4 % 2;
#pragma unroll
  for (int i = 0; i < kLoadsPerThread; ++i) {
    const int item = i * kBlockWarps + threadIdx.x / kWarpSize;
    const int64_t row = first + 2 * (item / Layout::kParts);
    values[i] =
        Layout::find_values(job.candidates, job.candidate_count, row, item % Layout::kParts, lane);
  }
}

template <int kDim>
__device__ __forceinline__ void run_maxima_task(const GroupMaximaJob& job, int64_t task) {
  using Layout = MaximaLayout<kDim>;
  constexpr int kFragments = Layout::kQueryFragments;
  const int lane = threadIdx.x % kWarpSize;
  // Consecutive tasks read the same candidates, which then come from L2.
  const int64_t query_block_count = Layout::count_query_blocks(job);
  const int64_t first_query = task % query_block_count * Layout::kBlockQueries +
                              threadIdx.x / kWarpSize * kFragments * kFragmentSize + lane / 4;
  const int64_t first_panel = task / query_block_count * kPanelsPerTask;
  const int64_t group_count = ceil_div<int64_t>(job.candidate_count, kGroupSize);
  const int64_t end_panel =
      min(first_panel + kPanelsPerTask, ceil_div<int64_t>(group_count, kPanelGroups));

  HalfFragment queries[kFragments][2 * Layout::kParts];
#pragma unroll
  for (int f = 0; f < kFragments; ++f) {
#pragma unroll
    for (int part = 0; part < Layout::kParts; ++part) {
      const int64_t row = first_query + f * kFragmentSize;
      const EightValues top =
          load_pairs(Layout::find_values(job.queries, job.query_count, row, part, lane));
      const EightValues bottom =
          load_pairs(Layout::find_values(job.queries, job.query_count, row + 8, part, lane));
      queries[f][2 * part] = {{top.pairs[0], bottom.pairs[0], top.pairs[1], bottom.pairs[1]}};
      queries[f][2 * part + 1] = {{top.pairs[2], bottom.pairs[2], top.pairs[3], bottom.pairs[3]}};
    }
  }

  EightValues prefetched[kLoadsPerThread];
  float maxima[kFragments][2] = {};
  load_stage<kDim>(job, first_panel * Layout::kPanelStages, prefetched);
  for (int64_t stage = first_panel * Layout::kPanelStages; stage < end_panel * Layout::kPanelStages;
       ++stage) {
    EightValues* const slots = get_shared_memory<SharedStages>().slots[stage % 2];
#pragma unroll
    for (int i = 0; i < kLoadsPerThread; ++i) {
      slots[i * kBlockThreads + threadIdx.x] = prefetched[i];
    }
    // After this barrier the stage is complete, and no warp reads the other, which is written next.
    __syncthreads();
    load_stage<kDim>(job, stage + 1, prefetched);
    if (stage % Layout::kPanelStages == 0) {
#pragma unroll
      for (int f = 0; f < kFragments; ++f) maxima[f][0] = maxima[f][1] = -INFINITY;
    }
#pragma unroll 2
    for (int octet = 0; octet < Layout::kStageOctets; ++octet) {
      float4 scores[kFragments] = {};
#pragma unroll
      for (int part = 0; part < Layout::kParts; ++part) {
        const EightValues values = slots[(octet * Layout::kParts + part) * kWarpSize + lane];
#pragma unroll
        for (int step = 0; step < 2; ++step) {
#pragma unroll
          for (int f = 0; f < kFragments; ++f) {
            multiply_accumulate_float16(scores[f].x, scores[f].y, scores[f].z, scores[f].w,
                                        queries[f][2 * part + step].quadrants,
                                        values.pairs[2 * step], values.pairs[2 * step + 1]);
          }
        }
      }
#pragma unroll
      for (int f = 0; f < kFragments; ++f) {
        maxima[f][0] = fmaxf(maxima[f][0], fmaxf(scores[f].x, scores[f].y));
        maxima[f][1] = fmaxf(maxima[f][1], fmaxf(scores[f].z, scores[f].w));
      }
    }
    const int64_t group = stage / Layout::kPanelStages * kPanelGroups + lane % 4;
    if ((stage + 1) % Layout::kPanelStages != 0 || group >= group_count) continue;
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) {
      const int64_t query = first_query + 8 * i;
      if (query < job.query_count) job.maxima[query * group_count + group] = maxima[i / 2][i % 2];
    }
  }
  __syncthreads();  // before the next task writes a stage
}

template <int kDim>
__global__ void __launch_bounds__(kBlockThreads, 1) maxima_kernel(const GroupMaximaJob job) {
  for (int64_t task = blockIdx.x; task < MaximaLayout<kDim>::count_tasks(job); task += gridDim.x) {
    run_maxima_task<kDim>(job, task);
  }
}

template <int kDim>
void compute_maxima(const GroupMaximaJob& job, const Launch& launch) {
  if constexpr (kDim < GroupMaximaJob::kMaxDim) {
    if (job.dim > kDim) return compute_maxima<2 * kDim>(job, launch);
  }
  launch_kernel(maxima_kernel<kDim>, job, MaximaLayout<kDim>::count_tasks(job), kBlockThreads,
                sizeof(SharedStages), launch);
}

__device__ __forceinline__ bool is_excluded(const GroupScoresJob& job, int64_t key) {
  return job.excluded_count > 0 &&
         job.excluded[find_row(job.excluded, job.excluded_count, key)] == key;
}

// Lane i's result is the score of candidate `first` + i.
__device__ __forceinline__ float compute_scores(const GroupScoresJob& job, int64_t query,
                                                int64_t first) {
  constexpr int kRowsInFlight = 8;
  const int lane = threadIdx.x % kWarpSize;
  float lane_score = 0;
  for (int member = 0; member < kWarpSize; member += kRowsInFlight) {
    float sums[kRowsInFlight] = {};
#pragma unroll 4
    for (int64_t column = lane; column < job.dim; column += kWarpSize) {
      const float value = job.queries[query * job.dim + column];
#pragma unroll
      for (int i = 0; i < kRowsInFlight; ++i) {
        const int64_t row = min(first + member + i, job.candidate_count - 1);
        sums[i] += value * job.candidates[row * job.dim + column];
      }
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const float score = sum_over_warp(sums[i]);
      if (lane == member + i) lane_score = score;
    }
  }
  return lane_score;
}

__global__ void __launch_bounds__(kBlockThreads) scores_kernel(const GroupScoresJob job) {
  for (int64_t i = get_thread_index(); i < job.pair_count * kGroupSize; i += count_grid_threads()) {
    const int64_t query = job.pair_queries[i / kGroupSize], group = job.pair_groups[i / kGroupSize];
    const int64_t candidate = group * kGroupSize + i % kGroupSize;
    float score = -INFINITY;
    if (group >= 0 && query >= 0 && query < job.query_count) {
      score = compute_scores(job, query, candidate - threadIdx.x % kWarpSize);
      if (candidate >= job.candidate_count ||
          is_excluded(job, query * job.candidate_count + candidate)) {
        score = -INFINITY;
      }
    }
    job.scores[i] = score;
  }
}

}  // namespace

void run(const GroupMaximaJob& job, const Launch& launch) {
  compute_maxima<GroupMaximaJob::kMinDim>(job, launch);
}

void run(const GroupScoresJob& job, const Launch& launch) {
  const int64_t block_count = ceil_div<int64_t>(job.pair_count * kGroupSize, kBlockThreads);
  launch_kernel(scores_kernel, job, block_count, kBlockThreads, 0, launch);
}

}  // namespace graphemb::cuda
