// Tiles on tensor cores: a block is one warp and runs one task at a time, so the grid size is the
// number of concurrent tasks.
//
// A tile's 16 centers are multiplied by 16 contexts at a time, in chunks of 128 columns. Rows are
// loaded from L2 directly into fragments. The scores, the context deltas and the center deltas are
// three matrix products, and weight decay is a product with a diagonal matrix. Deltas are added
// atomically; the limit on warps and Table::compute_damping bound the effect of stale reads. For
// dim <= 128, a tile reads and writes each of its rows once.
#include "cuda/tile_rows.cuh"

namespace graphemb::cuda {
namespace {

// Two for each scheduler, which leaves a thread 255 registers.
constexpr int kResidentWarps = 8;

// A row that all warps update, such as the Huffman root, has a very small `damping`. Applying its
// update with probability damping / kMinStep at scale kMinStep has the same expected value, with
// fewer atomics.
__device__ __forceinline__ float subsample_step(float damping, uint64_t random_bits) {
  constexpr float kMinStep = 0.25f;
  const float uniform = static_cast<uint32_t>(random_bits >> 40) * (0x1p-24f * kMinStep);
  return uniform < damping ? max(damping, +kMinStep) : 0;
}

// Adds this lane's part of each row's squared norm to `squares`.
__device__ __forceinline__ void add_squares(const Fragment (&values)[kChunkFragments],
                                            float (&squares)[2]) {
#pragma unroll
  for (int j = 0; j < kChunkFragments; ++j) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float4 v = values[j].rows[half];
      squares[half] += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    }
  }
}

// The diagonal matrix that has `top` and `bottom` in this lane's two rows.
__device__ __forceinline__ SplitFragment make_diagonal(float top, float bottom, int lane) {
  const int offset = lane / 4 - lane % 4 * 2;
  return split_fragment({{{offset == 0 ? top : 0, offset == 1 ? top : 0, 0, 0},
                          {0, 0, offset == 0 ? bottom : 0, offset == 1 ? bottom : 0}}});
}

// A tile's centers against up to kMaxBlocks blocks of its contexts, starting at `first_context`.
template <bool kIsAligned, bool kIsWide, typename Samples>
class WarpStep {
 public:
  using Tile = typename Samples::template Tile<kRows>;

  __device__ __forceinline__ WarpStep(const TrainJob<Samples>& job, const Tile& tile,
                                      int first_context, float rate, Random random)
      : job_(job),
        tile_(tile),
        shared_(get_shared_memory<SharedTile>()),
        lane_(threadIdx.x),
        first_context_(first_context),
        block_count_(min(+kMaxBlocks, ceil_div(tile.context_count - first_context, +kRows))),
        rate_(rate) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int i = get_row(half);
      step_scale_[half] = center_decay_[half] = 0;
      center_rows_[half] = nullptr;
      if (i >= tile.center_count) {
        if (lane_ % 4 == 0) shared_.center.rows[i] = nullptr;
        continue;
      }
      const int64_t row = job.center.clamp_row(tile.get_center(i));
      center_rows_[half] = job.center.data + row * job.dim;
      if (lane_ % 4 == 0) {
        set_destination(job.center, row,
                        subsample_step(job.center.compute_damping(row, rate), random.get_bits(i)),
                        shared_.center, i);
      }
      step_scale_[half] = job.pass == Pass::kUpdate ? compute_step_scale(tile, i, rate) : 1;
      if (first_context == 0) {
        center_decay_[half] = job.weight_decay * step_scale_[half] * tile.get_decay_weight(i);
      }
    }
  }

  // Returns this lane's part of the loss, if `with_loss`.
  __device__ __forceinline__ float run(bool with_loss) const {
    if constexpr (kIsWide) store_scores();
    float loss = 0;
    for (int64_t column = 0; column < (kIsWide ? job_.dim : 1); column += kChunkColumns) {
      const ColumnChunk chunk(column, job_.dim, lane_);
      loss += stage_centers(chunk);
      Fragment center_delta[kChunkFragments] = {};
      for (int block = 0; block < block_count_; ++block) {
        loss += run_block(chunk, block, with_loss && column == 0, center_delta);
      }
      if (job_.pass == Pass::kLoss) continue;
#pragma unroll
      for (int j = 0; j < kChunkFragments; ++j) chunk.stage_delta(shared_, j, center_delta[j]);
      chunk.add_staged_deltas(shared_, shared_.center);
    }
    return loss;
  }

 private:
  using ColumnChunk = Chunk<kIsAligned>;

  __device__ __forceinline__ int get_row(int half) const { return lane_ / 4 + 8 * half; }

  // For the first of the four lanes that hold row i.
  __device__ __forceinline__ void set_destination(const Table& table, int64_t row, float damping,
                                                  Destinations& destinations, int i) const {
    float* destination = nullptr;
    if (job_.pass == Pass::kLoss) {
      table.mark_used(row);
    } else if (job_.pass == Pass::kUpdate && damping > 0) {
      destination = table.data + row * job_.dim;
      destinations.factors[i] = rate_ * damping;
    } else if (table.gradient && damping > 0) {
      destination = table.find_gradient(row, job_.dim);
      destinations.factors[i] = -*job_.gradient_scale;
    }
    destinations.rows[i] = destination;
  }

  __device__ __forceinline__ void load_contexts(const ColumnChunk& chunk, int block,
                                                Fragment (&values)[kChunkFragments]) const {
    const Table& table = job_.context;
    Node rows[2];
    LaneRows sources;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int k = first_context_ + block * kRows + get_row(half);
      rows[half] = k < tile_.context_count ? table.clamp_row(tile_.get_context(k)) : kNoNode;
      sources[half] = rows[half] == kNoNode ? nullptr : table.data + rows[half] * job_.dim;
    }
    // Issued first, so that these loads overlap those of the destinations.
    chunk.load(sources, values);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (lane_ % 4 != 0) continue;
      if (rows[half] == kNoNode) {
        shared_.context.rows[get_row(half)] = nullptr;
      } else {
        set_destination(table, rows[half], table.compute_damping(rows[half], rate_),
                        shared_.context, get_row(half));
      }
    }
  }

  // Returns this lane's part of the center rows' penalty, in the pass that measures it.
  __device__ __forceinline__ float stage_centers(const ColumnChunk& chunk) const {
    Fragment values[kChunkFragments];
    float squares[2] = {};
    chunk.load(center_rows_, values);
    if (job_.pass == Pass::kLoss) add_squares(values, squares);
#pragma unroll
    for (int j = 0; j < kChunkFragments; ++j) {
      if (!chunk.has_fragment(j)) break;
      const SplitFragment terms = split_fragment(values[j]);
      shared_.center_high[j][lane_] = terms.high;
      shared_.center_low[j][lane_] = terms.low;
    }
    return (center_decay_[0] * squares[0] + center_decay_[1] * squares[1]) / 2;
  }

  __device__ __forceinline__ SplitFragment get_center_fragment(int j) const {
    return {shared_.center_high[j][lane_], shared_.center_low[j][lane_]};
  }

  // Rows wider than a chunk are read twice: here for the scores, and then for the deltas.
  __device__ __forceinline__ void store_scores() const {
    for (int64_t column = 0; column < job_.dim; column += kChunkColumns) {
      const ColumnChunk chunk(column, job_.dim, lane_);
      stage_centers(chunk);
      for (int block = 0; block < block_count_; ++block) {
        Fragment values[kChunkFragments];
        load_contexts(chunk, block, values);
        Fragment scores = column == 0 ? Fragment{} : get_stored_scores(block);
#pragma unroll
        for (int j = 0; j < kChunkFragments; ++j) {
          if (chunk.has_fragment(j)) {
            add_product(scores, get_center_fragment(j), split_fragment(values[j]));
          }
        }
        shared_.scores[block][0][lane_] = scores.rows[0];
        shared_.scores[block][1][lane_] = scores.rows[1];
      }
    }
  }

  __device__ __forceinline__ Fragment get_stored_scores(int block) const {
    return {{shared_.scores[block][0][lane_], shared_.scores[block][1][lane_]}};
  }

  // Replaces the scores in `coefficients` with the negative derivatives of the loss, and writes
  // each entry's decay weight to `decay`. Returns this lane's part of the loss, if `with_loss`.
  __device__ __forceinline__ float differentiate_entries(int block, bool with_loss,
                                                         Fragment& coefficients,
                                                         Fragment& decay) const {
    const float max_score = job_.pass == Pass::kUpdate ? kMaxScore : INFINITY;
    float loss = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int i = get_row(half);
      const auto differentiate = [&](int offset, float& value, float& decay_weight) {
        const int k = first_context_ + block * kRows + lane_ % 4 * 2 + offset;
        const bool is_inside = i < tile_.center_count && k < tile_.context_count;
        const EntryWeights weights = is_inside ? tile_.get_weights(i, k) : EntryWeights{};
        const float score = value + job_.score_offset, sigmoid = __fdividef(1, 1 + __expf(-score));
        if (with_loss) loss += compute_entry_loss(weights, score);
        value = step_scale_[half] * compute_negative_gradient(weights.positive, weights.negative,
                                                              score, sigmoid, max_score);
        decay_weight =
            step_scale_[half] * (weights.positive + tile_.get_negative_decay() * weights.negative);
      };
      float4 &values = coefficients.rows[half], &decay_weights = decay.rows[half];
      differentiate(0, values.x, decay_weights.x), differentiate(1, values.y, decay_weights.y);
      differentiate(8, values.z, decay_weights.z), differentiate(9, values.w, decay_weights.w);
    }
    return loss;
  }

  // Updates a block of contexts, and adds to `center_delta`. Returns this lane's part of the loss.
  __device__ __forceinline__ float run_block(const ColumnChunk& chunk, int block, bool with_loss,
                                             Fragment (&center_delta)[kChunkFragments]) const {
    Fragment values[kChunkFragments];
    float squares[2] = {};
    load_contexts(chunk, block, values);
    if (job_.pass == Pass::kLoss) add_squares(values, squares);

    Fragment coefficients = kIsWide ? get_stored_scores(block) : Fragment{}, decay, decay_sums = {};
#pragma unroll
    for (int j = 0; j < kChunkFragments; ++j) {
      if (!chunk.has_fragment(j)) break;
      const SplitFragment terms = split_fragment(values[j]);
      shared_.get_slot(lane_, j, 0).term = terms.high;
      shared_.get_slot(lane_, j, 1).term = terms.low;
      if constexpr (!kIsWide) add_product(coefficients, get_center_fragment(j), terms);
    }
    const float loss = differentiate_entries(block, with_loss, coefficients, decay);
    // A product with ones sums each context row's weights into the lanes that hold the row.
    add_product(decay_sums, transpose(split_fragment(decay)),
                split_fragment({{{1, 1, 1, 1}, {1, 1, 1, 1}}}));
    const float top_decay = job_.weight_decay * decay_sums.rows[0].x;
    const float bottom_decay = job_.weight_decay * decay_sums.rows[1].x;
    if (job_.pass == Pass::kLoss) {
      return loss + (top_decay * squares[0] + bottom_decay * squares[1]) / 2;
    }

    const SplitFragment slopes = split_fragment(coefficients),
                        transposed_slopes = transpose(slopes);
    const SplitFragment context_decay = make_diagonal(-top_decay, -bottom_decay, lane_);
    const SplitFragment center_decay = make_diagonal(-center_decay_[0], -center_decay_[1], lane_);
#pragma unroll
    for (int j = 0; j < kChunkFragments; ++j) {
      if (!chunk.has_fragment(j)) break;
      const SplitFragment x = transpose(get_center_fragment(j));
      const SplitFragment y = transpose(
          SplitFragment{shared_.get_slot(lane_, j, 0).term, shared_.get_slot(lane_, j, 1).term});
      Fragment context_delta = {};
      add_product(context_delta, transposed_slopes, x);
      add_product(center_delta[j], slopes, y);
      add_product(context_delta, context_decay, y);
      if (block == 0) add_product(center_delta[j], center_decay, x);
      chunk.stage_delta(shared_, j, context_delta);
    }
    chunk.add_staged_deltas(shared_, shared_.context);
    return loss;
  }

  const TrainJob<Samples>& job_;
  const Tile& tile_;
  SharedTile& shared_;
  const int lane_, first_context_, block_count_;
  const float rate_;
  LaneRows center_rows_;
  float step_scale_[2], center_decay_[2];
};

__device__ __forceinline__ void prefetch_row(const Table& table, Node id, int64_t dim) {
  constexpr int kLineColumns = 32;
#pragma unroll
  for (int column = 0; column < kChunkColumns; column += kLineColumns) {
    if (column < dim) prefetch_to_l2(table.data + table.clamp_row(id) * dim + column);
  }
}

// A tile's rows are loaded 16 at a time; prefetching all of them overlaps their latencies.
template <typename Samples, typename Tile>
__device__ __forceinline__ void prefetch_tile(const TrainJob<Samples>& job, const Tile& tile) {
  const int lane = threadIdx.x;
  if (lane < tile.center_count) prefetch_row(job.center, tile.get_center(lane), job.dim);
  for (int k = tile.get_first_new_context() + lane; k < tile.context_count; k += kWarpSize) {
    prefetch_row(job.context, tile.get_context(k), job.dim);
  }
}

template <bool kIsAligned, bool kIsWide, typename Samples>
__global__ void __launch_bounds__(kWarpSize, kResidentWarps)
    train_kernel(const TrainJob<Samples> job) {
  using Step = WarpStep<kIsAligned, kIsWide, Samples>;
  const int lane = threadIdx.x;
  for (int64_t task = blockIdx.x; task < job.task_count; task += gridDim.x) {
    float* const slot = job.get_loss_slot(task);
    float loss = 0, pair_weight = 0;
    typename Step::Tile tile(job.samples, task);
    // Task indices are the same in every launch, so the stream also depends on the first center.
    Random random(task, tile.get_center(0));
    for (; !tile.is_done(); tile.advance()) {
      if (lane < tile.center_count) pair_weight += tile.get_new_pair_weight(lane);
      prefetch_tile(job, tile);
      const Random tile_random(random.next(), 0);
      for (int first_context = 0; first_context < tile.context_count;
           first_context += kMaxBlocks * kRows) {
        loss +=
            Step(job, tile, first_context, job.get_rate(task), tile_random).run(slot != nullptr);
      }
    }
    if (slot) {
      loss = sum_over_warp(loss), pair_weight = sum_over_warp(pair_weight);
      if (lane == 0) slot[0] = loss, slot[1] = pair_weight;
    }
  }
}

template <typename Samples>
void run_tiles(const TrainJob<Samples>& job, const Launch& launch) {
  const auto get_address_bits = [](const Table& table) {
    return reinterpret_cast<uintptr_t>(table.data) | reinterpret_cast<uintptr_t>(table.gradient);
  };
  const uintptr_t addresses =
      get_address_bits(job.center) | get_address_bits(job.context) | job.dim * sizeof(float);
  const bool is_aligned = addresses % sizeof(float4) == 0;
  // Unaligned rows are rare, and take the general kernel at any width.
  const bool is_wide = job.dim > kChunkColumns || !is_aligned;
  const auto kernel =
      is_aligned
          ? (is_wide ? train_kernel<true, true, Samples> : train_kernel<true, false, Samples>)
          : train_kernel<false, true, Samples>;
  const size_t shared_bytes = count_shared_bytes(is_wide);
  // Tasks are assigned in advance, so a warp that was not resident at the start would finish late.
  int64_t warp_count = job.task_count;
  if (job.pass == Pass::kUpdate) {
    warp_count = min(launch.worker_count,
                     count_resident_blocks(kernel, kWarpSize, shared_bytes, launch.device));
  }
  launch_kernel(kernel, job, min(job.task_count, warp_count), kWarpSize, shared_bytes, launch);
}

}  // namespace

int count_resident_warps(int device) {
  return count_resident_blocks(train_kernel<true, false, NegativeSamplingSamples>, kWarpSize,
                               count_shared_bytes(false), device);
}

#define GRAPHEMB_TRAIN(Job) \
  void run(const Job& job, const Launch& launch) { run_tiles(job, launch); }
GRAPHEMB_TRAIN_JOBS(GRAPHEMB_TRAIN)

}  // namespace graphemb::cuda
