// The sparse product on the CPU. A row's sums stay in registers, one slab of columns at a time. The
// dense rows of later entries are prefetched, since each is a cache miss on a large graph.
#include <memory>
#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace graphemb::cpu {
namespace {

constexpr int kMaxVectors = 12;
// About twice the bytes that one core can have in flight.
constexpr int64_t kPrefetchBytes = 6144;
// A smaller block stays in the cache.
constexpr int64_t kCachedBytes = 1 << 20;

// The consecutive values of a row that one load moves, as kVectors vectors of floats.
template <int kWidth, typename Value, int kVectors>
struct Pack {
  using Words = typename Lanes<kWidth>::Words;
  using HalfWords = typename Lanes<kWidth>::UnalignedHalves;
  static constexpr int kValues = kWidth * kVectors;

  Floats<kWidth> vectors[kVectors];

  // Two vectors hold the even and the odd columns of bfloat16, which need no shuffle.
  GRAPHEMB_INLINE static Pack load_from(const Value* source) {
    if constexpr (std::is_same_v<Value, float>) {
      return {{load<kWidth>(source)}};
    } else if constexpr (kVectors == 2) {
      const Words words = *reinterpret_cast<const typename Lanes<kWidth>::UnalignedWords*>(source);
      return {{reinterpret_cast<Floats<kWidth>>(words << 16),
               reinterpret_cast<Floats<kWidth>>(words & 0xffff0000u)}};
    } else {
      const Words words =
          __builtin_convertvector(*reinterpret_cast<const HalfWords*>(source), Words);
      return {{reinterpret_cast<Floats<kWidth>>(words << 16)}};
    }
  }

  // The bfloat16 bits of vector `index`, rounded as `round_to_bfloat16` does.
  GRAPHEMB_INLINE Words round_vector(int index) const {
    const Words bits = reinterpret_cast<Words>(vectors[index]);
    const Words is_number = reinterpret_cast<Words>(vectors[index] == vectors[index]);
    return ((bits + 0x7fff + (bits >> 16 & 1)) >> 16 & is_number) | (0x7fc0 & ~is_number);
  }

  GRAPHEMB_INLINE void store_to(Value* destination) const {
    if constexpr (std::is_same_v<Value, float>) {
      store<kWidth>(destination, vectors[0]);
    } else if constexpr (kVectors == 2) {
      *reinterpret_cast<typename Lanes<kWidth>::UnalignedWords*>(destination) =
          round_vector(0) | round_vector(1) << 16;
    } else {
      *reinterpret_cast<HalfWords*>(destination) =
          __builtin_convertvector(round_vector(0), HalfWords);
    }
  }

  GRAPHEMB_INLINE void add_scaled(float factor, const Pack& other) {
    GRAPHEMB_UNROLL
    for (int i = 0; i < kVectors; ++i) vectors[i] += factor * other.vectors[i];
  }
};

// Computes `kPacks` packs of output row `row` from `column` on, and writes them to the row
// `result`. If the width is not a multiple of the pack size, the last pack overlaps the previous
// one.
template <typename Values, int kPacks, typename Value>
GRAPHEMB_INLINE void multiply_slab(const SparseProductJob<Value>& job, int64_t row, int64_t column,
                                   int64_t prefetch_distance, Value* result) {
  constexpr int kValues = Values::kValues, kValuesPerLine = 64 / sizeof(Value);
  const int64_t last_column = min(column + (kPacks - 1) * kValues, job.width - kValues);
  const auto get_column = [&](int i) {
    return i == kPacks - 1 ? last_column : column + i * kValues;
  };
  Values sums[kPacks] = {};
  for (Offset entry = job.offsets[row], end = job.offsets[row + 1]; entry < end; ++entry) {
    if (prefetch_distance) {
      const Value* const prefetch_row =
          job.get_dense_row(min(entry + prefetch_distance, job.entry_count - 1));
      for (int i = 0; i < kPacks * kValues; i += kValuesPerLine) {
        __builtin_prefetch(prefetch_row + column + i);
      }
      __builtin_prefetch(prefetch_row + last_column + kValues - 1);
    }
    const Value* const source = job.get_dense_row(entry);
    const float value = job.get_value(entry);
    GRAPHEMB_UNROLL
    for (int i = 0; i < kPacks; ++i) {
      sums[i].add_scaled(value, Values::load_from(source + get_column(i)));
    }
  }
  const float factor = job.get_row_factor(row);
  GRAPHEMB_UNROLL
  for (int i = 0; i < kPacks; ++i) {
    const int64_t index = row * job.width + get_column(i);
    for (auto& vector : sums[i].vectors) vector *= factor;
    if (job.first.block) {
      sums[i].add_scaled(job.first.factor, Values::load_from(job.first.block + index));
    }
    if (job.second.block) {
      sums[i].add_scaled(job.second.factor, Values::load_from(job.second.block + index));
    }
    sums[i].store_to(result + get_column(i));
  }
}

template <int kWidth, int kVectors, typename Value>
void multiply_range(const SparseProductJob<Value> job, int64_t begin, int64_t end) {
  using Values = Pack<kWidth, Value, kVectors>;
  constexpr int kMaxPacks = kMaxVectors / kVectors;
  const int64_t pack_count = ceil_div<int64_t>(job.width, Values::kValues);
  const int64_t slab_packs = ceil_div(pack_count, ceil_div<int64_t>(pack_count, kMaxPacks));
  const int64_t row_bytes = job.width * sizeof(Value);
  const int64_t prefetch_distance =
      job.dense_row_count * row_bytes < kCachedBytes ? 0 : 2 + kPrefetchBytes / (row_bytes + 64);
  // If a term aliases `out`, an overlapping pack would read values that were already overwritten.
  const bool is_buffered =
      job.width % Values::kValues && (job.first.block == job.out || job.second.block == job.out);
  const std::unique_ptr<Value[]> buffer(new Value[job.width]);
  for (int64_t row = begin; row < end; ++row) {
    Value* const out = job.out + row * job.width;
    for (int64_t first = 0; first < pack_count; first += slab_packs) {
      dispatch_count<kMaxPacks>(min(slab_packs, pack_count - first), [&](auto count) {
        multiply_slab<Values, count()>(job, row, first * Values::kValues, prefetch_distance,
                                       is_buffered ? buffer.get() : out);
      });
    }
    if (is_buffered) memcpy(out, buffer.get(), row_bytes);
  }
}

}  // namespace

template <Simd kSimd>
template <typename Value>
void Kernels<kSimd>::multiply_sparse(const SparseProductJob<Value>& job, int64_t begin,
                                     int64_t end) {
  constexpr int kLanes = count_lanes(kSimd);
  if constexpr (kSimd == Simd::kBaseline) {
    if (job.width < kLanes) return multiply_range<1, 1>(job, begin, end);
  }
  if constexpr (std::is_same_v<Value, BFloat16>) {
    if (job.width >= 2 * kLanes) return multiply_range<kLanes, 2>(job, begin, end);
  }
  multiply_range<kLanes, 1>(job, begin, end);
}

#define GRAPHEMB_PRODUCT(Job) \
  template void Kernels<Simd::GRAPHEMB_SIMD>::multiply_sparse(const Job&, int64_t, int64_t);
GRAPHEMB_PRODUCT_JOBS(GRAPHEMB_PRODUCT)

}  // namespace graphemb::cpu
