// A warp's loads and stores for a tile: rows from a table into fragments, and their deltas through
// shared memory to a table.
#pragma once

#include <cstddef>
#include <type_traits>

#include "cuda/tensor_core.cuh"

namespace graphemb::cuda {

constexpr int kRows = kFragmentSize, kChunkFragments = 8,
              kChunkColumns = kChunkFragments * kFragmentSize;
static_assert(kRows == kCudaTileRows);
// The centers are updated after at most this many blocks of contexts.
constexpr int kMaxBlocks = 3;
#if !defined(__CUDA_ARCH__) || (__CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12020)
constexpr bool kHasWideAtomics = true;
#else
constexpr bool kHasWideAtomics = false;
#endif

// The addresses to which the deltas of 16 rows are added (null to skip a row), and their factors.
struct Destinations {
  float* rows[kRows];
  float factors[kRows];
};

// 16 bytes of a context row: first a 16-bit term, which only its lane reads, then its delta.
union ContextSlot {
  HalfFragment term;
  float4 delta;
};

struct SharedTile {
  // Each lane reads only what it wrote here, which reduces register pressure.
  HalfFragment center_high[kChunkFragments][kWarpSize], center_low[kChunkFragments][kWarpSize];
  // All deltas are staged here, so that an atomic covers whole sectors of one row. The padding
  // avoids bank conflicts.
  ContextSlot slots[kRows][kWarpSize + 4];
  Destinations center, context;
  float4 scores[kMaxBlocks][2][kWarpSize];  // allocated only for rows wider than a chunk

  __device__ __forceinline__ ContextSlot& get_slot(int lane, int j, int half) {
    return slots[lane / 4 + 8 * half][4 * j + lane % 4];
  }
};

constexpr size_t count_shared_bytes(bool is_wide) {
  return is_wide ? sizeof(SharedTile) : offsetof(SharedTile, scores);
}

// Three warps fit in the 64 KB of sm_75, which are allocated 256 bytes at a time.
static_assert(sizeof(SharedTile) <= 64 * 1024 / 3 / 256 * 256);

// The two rows that a lane has in each fragment; null beyond the tile's rows.
using LaneRows = const float* [2];

__device__ __forceinline__ float4 scale_quad(float factor, float4 v) {
  return {factor * v.x, factor * v.y, factor * v.z, factor * v.w};
}

// The columns of a chunk as a warp holds them. A sum over columns may take them in any order, so a
// lane's four values of a fragment are adjacent columns if rows are aligned to 16 bytes. Otherwise
// they lie four apart, and four lanes read adjacent ones.
template <bool kIsAligned>
struct Chunk {
  int64_t first_column;
  int column_count, lane;

  __device__ __forceinline__ Chunk(int64_t first_column, int64_t dim, int lane)
      : first_column(first_column),
        column_count(static_cast<int>(min<int64_t>(kChunkColumns, dim - first_column))),
        lane(lane) {}

  __device__ __forceinline__ bool has_fragment(int j) const {
    return j * kFragmentSize < column_count;
  }

  __device__ __forceinline__ static int get_column(int position) {
    return kIsAligned ? position : (position & ~15) | (position & 3) << 2 | (position >> 2 & 3);
  }

  // Loads bypass L1, so that they observe the other warps' atomics in L2.
  __device__ __forceinline__ float4 load(const float* row, int j) const {
    const int column = get_column(j * kFragmentSize + lane % 4 * 4);
    if (!row || column >= column_count) return {};
    const float* const first = row + first_column + column;
    if (kIsAligned) return __ldcg(reinterpret_cast<const float4*>(first));
    const auto load_value = [&](int offset) {
      return column + offset < column_count ? __ldcg(first + offset) : 0.0f;
    };
    return {load_value(0), load_value(4), load_value(8), load_value(12)};
  }

  __device__ __forceinline__ void load(const LaneRows& rows,
                                       Fragment (&values)[kChunkFragments]) const {
#pragma unroll
    for (int j = 0; j < kChunkFragments; ++j) values[j] = {{load(rows[0], j), load(rows[1], j)}};
  }

  __device__ __forceinline__ void stage_delta(SharedTile& shared, int j,
                                              const Fragment& delta) const {
    shared.get_slot(lane, j, 0).delta = delta.rows[0];
    shared.get_slot(lane, j, 1).delta = delta.rows[1];
  }

  __device__ __forceinline__ void add_staged_deltas(const SharedTile& shared,
                                                    const Destinations& destinations) const {
    __syncwarp();  // a row's deltas are written by four lanes, and read by all
#pragma unroll 4
    for (int i = 0; i < kRows; ++i) {
      if (!destinations.rows[i]) continue;
      float* const row = destinations.rows[i] + first_column;
      const float factor = destinations.factors[i];
#ifdef __CUDA_ARCH__
      // A pointer from shared memory has no known address space, and would get slower atomics.
      __builtin_assume(__isGlobal(row));
#endif
      if constexpr (kIsAligned && kHasWideAtomics) {
        auto* const quads = reinterpret_cast<std::enable_if_t<kIsAligned, float4*>>(row);
        if (4 * lane < column_count) {
          atomicAdd(quads + lane, scale_quad(factor, shared.slots[i][lane].delta));
        }
      } else {
        const float* const deltas = reinterpret_cast<const float*>(shared.slots[i]);
#pragma unroll
        for (int first = 0; first < kChunkColumns; first += kWarpSize) {
          const int column = get_column(first + lane);
          if (column < column_count) atomicAdd(row + column, factor * deltas[first + lane]);
        }
      }
    }
    __syncwarp();  // before the buffer is written again, or these rows are read again
  }
};

}  // namespace graphemb::cuda
