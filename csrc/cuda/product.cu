// The sparse product: one thread for each pack of up to 16 bytes of an output row. Consecutive
// threads hold consecutive packs, so one load instruction of a warp moves whole dense rows, and no
// lane is idle at any width. Each thread keeps the loads of several entries in flight.
//
// A hub's row would cause load imbalance. So a first kernel sums every segment of entries that lies
// within one row, and the row's threads then add those sums.
#include <type_traits>

#include "cuda/launch.cuh"

namespace graphemb::cuda {
namespace {

constexpr int kBlockThreads = 128, kMaxPackBytes = 16;
// Allows 80 registers a thread. Without it the compiler spills to reach a higher occupancy.
constexpr int kMinBlocks = 6;

// kSize consecutive values, moved by one instruction. They are stored as 32-bit words, because the
// compiler splits a copy of 16-bit members.
template <typename Value, int kSize>
struct alignas(kSize * sizeof(Value)) Pack {
  using Word = std::conditional_t<kSize * sizeof(Value) == 2, uint16_t, uint32_t>;
  static constexpr int kPerWord = sizeof(Word) / sizeof(Value);

  Word words[kSize / kPerWord];

  __device__ __forceinline__ static Pack load(const Value* source) {
    return *reinterpret_cast<const Pack*>(source);
  }

  __device__ __forceinline__ float get_value(int index) const {
    uint32_t bits = words[index / kPerWord];
    if constexpr (sizeof(Value) == 2) bits = index % 2 ? bits & 0xffff0000u : bits << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
  }

  __device__ __forceinline__ static void store(Value* destination, const float (&values)[kSize]) {
    Pack pack = {};
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if constexpr (sizeof(Value) == 2) {
        BFloat16 rounded;
        round_to_bfloat16(values[i], rounded);
        pack.words[i / 2] |= static_cast<uint32_t>(rounded.bits) << (i % 2 * 16);
      } else {
        memcpy(&pack.words[i], &values[i], sizeof(float));
      }
    }
    *reinterpret_cast<Pack*>(destination) = pack;
  }
};

// One thread's sums: columns `column` to `column + kSize` of a row or a segment, its `item`.
template <typename Value, int kSize>
struct ThreadSums {
  using Values = Pack<Value, kSize>;
  static constexpr int kLoadsInFlight = sizeof(Values) == kMaxPackBytes ? 4 : 8;

  int64_t item, column;
  float values[kSize] = {};

  __device__ __forceinline__ ThreadSums(int64_t thread, int64_t width)
      : item(thread / (width / kSize)), column(thread * kSize - item * width) {}

  __device__ __forceinline__ void add_scaled(float factor, const Values& pack) {
#pragma unroll
    for (int j = 0; j < kSize; ++j) values[j] += factor * pack.get_value(j);
  }

  __device__ __forceinline__ void add_entries(const SparseProductJob<Value>& job, Offset begin,
                                              Offset end) {
    for (; begin < end; begin += kLoadsInFlight) {
      Values packs[kLoadsInFlight];
      float weights[kLoadsInFlight];
      // Past `end` the last entry is loaded again, from the cache, so that no load is conditional.
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        const Offset entry = min(begin + i, end - 1);
        packs[i] = Values::load(job.get_dense_row(entry) + column);
        weights[i] = job.get_value(entry);
      }
#pragma unroll
      for (int i = 0; i < kLoadsInFlight; ++i) {
        add_scaled(weights[i], begin + i < end ? packs[i] : Values{});
      }
    }
  }

  __device__ __forceinline__ void add_segments(const SparseProductJob<Value>& job, int64_t begin,
                                               int64_t end) {
    for (; begin < end; ++begin) {
#pragma unroll
      for (int j = 0; j < kSize; ++j) values[j] += job.segments[begin * job.width + column + j];
    }
  }
};

template <typename Value, int kSize>
__global__ void __launch_bounds__(kBlockThreads, kMinBlocks)
    segment_kernel(const SparseProductJob<Value> job) {
  const int64_t thread_count = job.entry_count / kSegmentEntries * (job.width / kSize);
  for (int64_t thread = get_thread_index(); thread < thread_count; thread += count_grid_threads()) {
    ThreadSums<Value, kSize> sums(thread, job.width);
    const Offset begin = sums.item * kSegmentEntries, end = begin + kSegmentEntries;
    int64_t row = 0;
    for (int64_t span = job.row_count; span > 1; span -= span / 2) {
      row += job.offsets[row + span / 2] <= begin ? span / 2 : 0;
    }
    if (job.offsets[row + 1] < end) continue;
    sums.add_entries(job, begin, end);
#pragma unroll
    for (int j = 0; j < kSize; ++j) job.segments[thread * kSize + j] = sums.values[j];
  }
}

template <typename Value, int kSize>
__global__ void __launch_bounds__(kBlockThreads, kMinBlocks)
    row_kernel(const SparseProductJob<Value> job) {
  using Values = Pack<Value, kSize>;
  const int64_t thread_count = job.row_count * (job.width / kSize);
  for (int64_t thread = get_thread_index(); thread < thread_count; thread += count_grid_threads()) {
    ThreadSums<Value, kSize> sums(thread, job.width);
    const int64_t index = thread * kSize;
    Offset begin = job.offsets[sums.item];
    const Offset end = job.offsets[sums.item + 1];
    // Loaded first, so that their latency overlaps that of the entries.
    const Values first = job.first.block ? Values::load(job.first.block + index) : Values{};
    const Values second = job.second.block ? Values::load(job.second.block + index) : Values{};
    const int64_t first_segment = ceil_div(begin, kSegmentEntries);
    const int64_t end_segment = end / kSegmentEntries;
    if (first_segment < end_segment) {
      sums.add_entries(job, begin, first_segment * kSegmentEntries);
      sums.add_segments(job, first_segment, end_segment);
      begin = end_segment * kSegmentEntries;
    }
    sums.add_entries(job, begin, end);
    const float factor = job.get_row_factor(sums.item);
#pragma unroll
    for (int j = 0; j < kSize; ++j) sums.values[j] *= factor;
    if (job.first.block) sums.add_scaled(job.first.factor, first);
    if (job.second.block) sums.add_scaled(job.second.factor, second);
    Values::store(job.out + index, sums.values);
  }
}

// Uses the largest pack, of at most kSize values, to which every row of every block is aligned.
template <typename Value, int kSize = kMaxPackBytes / sizeof(Value)>
void multiply_sparse(const SparseProductJob<Value>& job, const Launch& launch) {
  if constexpr (kSize > 1) {
    uintptr_t address_bits = job.width * sizeof(Value);
    const Value* const operands[] = {job.dense, job.first.block, job.second.block, job.out};
    for (const Value* block : operands) address_bits |= reinterpret_cast<uintptr_t>(block);
    if (address_bits % (kSize * sizeof(Value))) {
      return multiply_sparse<Value, kSize / 2>(job, launch);
    }
  }
  const auto count_blocks = [&](int64_t item_count) {
    return ceil_div<int64_t>(item_count * (job.width / kSize), kBlockThreads);
  };
  launch_kernel(segment_kernel<Value, kSize>, job, count_blocks(job.entry_count / kSegmentEntries),
                kBlockThreads, 0, launch);
  launch_kernel(row_kernel<Value, kSize>, job, count_blocks(job.row_count), kBlockThreads, 0,
                launch);
}

}  // namespace

#define GRAPHEMB_PRODUCT(Job) \
  void run(const Job& job, const Launch& launch) { multiply_sparse(job, launch); }
GRAPHEMB_PRODUCT_JOBS(GRAPHEMB_PRODUCT)

}  // namespace graphemb::cuda
