// The dense product. A panel of `right` is packed to fit in the L1 cache, and is multiplied by six
// rows of `left` at a time, with the sums in registers.
#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace graphemb::cpu {
namespace {

constexpr int kRows = 6, kPanelDepth = 128;

struct Range {
  int64_t begin, end;

  GRAPHEMB_INLINE int64_t size() const { return end - begin; }
};

// Splits [0, size) into `count` nearly equal ranges at multiples of `unit`; returns range `index`.
GRAPHEMB_INLINE Range get_partition(int64_t size, int64_t index, int64_t count, int64_t unit) {
  const int64_t unit_count = ceil_div(size, unit);
  return {unit_count * index / count * unit, min(unit_count * (index + 1) / count * unit, size)};
}

template <int kWidth, int kVectors>
struct alignas(64) Panel {
  static constexpr int kColumns = kWidth * kVectors;
  float values[kPanelDepth][kColumns];

  GRAPHEMB_INLINE Panel(const StridedMatrix right, Range depth, Range columns) {
    const int panel_depth = depth.size(), panel_width = columns.size();
    if (panel_width < kColumns) {
      for (int k = 0; k < panel_depth; ++k) {
        store<kWidth>(values[k] + kColumns - kWidth, Floats<kWidth>{});
      }
    }
    const int vector_columns = right.column_stride == 1 ? panel_width - panel_width % kWidth : 0;
    for (int k = 0; k < panel_depth; ++k) {
      const float* const source = right.get_address(depth.begin + k, columns.begin);
      GRAPHEMB_UNROLL for (int j = 0; j < kColumns; j += kWidth) {
        if (j < vector_columns) store<kWidth>(values[k] + j, load<kWidth>(source + j));
      }
    }
    for (int j = vector_columns; j < panel_width; ++j) {
      const float* const source = right.get_address(depth.begin, columns.begin + j);
      for (int k = 0; k < panel_depth; ++k) values[k][j] = source[k * right.row_stride];
    }
  }
};

// Writes the product of `rows` and one panel to `out`, or adds it if `accumulates`.
template <int kWidth, int kVectors>
void multiply_panel(const DenseProductJob& job, Range rows, Range depth, Range columns,
                    bool accumulates, float* out) {
  const Panel<kWidth, kVectors> panel(job.right, depth, columns);
  const int64_t stride = job.left.column_stride, width = job.width;
  for (int64_t row = rows.begin; row < rows.end; row += kRows) {
    const float* left[kRows];
    for (int i = 0; i < kRows; ++i) {
      left[i] = job.left.get_address(min(row + i, rows.end - 1), depth.begin);
    }
    Floats<kWidth> sums[kRows][kVectors] = {};
    int64_t k = 0;
    do {
      // The hardware prefetcher does not follow the long strides of a transposed matrix.
      __builtin_prefetch(left[0] + (k + depth.size()) * stride, 0, 2);
      Floats<kWidth> y[kVectors];
      GRAPHEMB_UNROLL
      for (int j = 0; j < kVectors; ++j) y[j] = load<kWidth>(panel.values[k] + j * kWidth);
      GRAPHEMB_UNROLL for (int i = 0; i < kRows; ++i) {
        const float x = left[i][k * stride];
        GRAPHEMB_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] += x * y[j];
      }
    } while (++k < depth.size());
    GRAPHEMB_UNROLL for (int i = 0; i < kRows; ++i) {
      if (row + i >= rows.end) break;
      GRAPHEMB_UNROLL for (int j = 0; j < kVectors; ++j) {
        float* const destination = out + (row + i) * width + columns.begin + j * kWidth;
        const int64_t remaining_columns = columns.size() - j * kWidth;
        if (j < kVectors - 1 || remaining_columns == kWidth) {
          store<kWidth>(destination,
                        accumulates ? load<kWidth>(destination) + sums[i][j] : sums[i][j]);
        } else {
          float tail[kWidth];
          store<kWidth>(tail, sums[i][j]);
          for (int lane = 0; lane < remaining_columns; ++lane) {
            destination[lane] = accumulates ? destination[lane] + tail[lane] : tail[lane];
          }
        }
      }
    }
  }
}

template <int kWidth>
void multiply_block(const DenseProductJob& job, int64_t block) {
  constexpr int kMaxVectors = 2 * count_register_banks(kWidth);
  const int64_t row_block = block / job.count_column_blocks(),
                part = row_block / job.count_row_blocks();
  const Range rows = get_partition(job.row_count, row_block % job.count_row_blocks(),
                                   job.count_row_blocks(), kRows);
  const Range block_columns = get_partition(job.width, block % job.count_column_blocks(),
                                            job.count_column_blocks(), kMaxVectors * kWidth);
  const Range part_depth = get_partition(job.depth, part, job.part_count, 1);
  // Panels have equal sizes, since a narrow last panel would be slow.
  const auto compute_balanced_size = [](int64_t size, int64_t max_size) {
    return ceil_div(size, ceil_div(size, max_size));
  };
  const int64_t panel_depth = compute_balanced_size(part_depth.size(), kPanelDepth);
  const int64_t panel_width =
      compute_balanced_size(ceil_div<int64_t>(block_columns.size(), kWidth), kMaxVectors) * kWidth;
  for (int64_t k = part_depth.begin; k < part_depth.end; k += panel_depth) {
    for (int64_t column = block_columns.begin; column < block_columns.end; column += panel_width) {
      const Range depth{k, min(k + panel_depth, part_depth.end)};
      const Range columns{column, min(column + panel_width, block_columns.end)};
      dispatch_count<kMaxVectors>(ceil_div<int64_t>(columns.size(), kWidth), [&](auto vectors) {
        multiply_panel<kWidth, vectors()>(job, rows, depth, columns, k > part_depth.begin,
                                          job.out + part * job.row_count * job.width);
      });
    }
  }
}

}  // namespace

template <Simd kSimd>
void Kernels<kSimd>::multiply_dense(const DenseProductJob& job, int64_t block) {
  multiply_block<count_lanes(kSimd)>(job, block);
}

template void Kernels<Simd::GRAPHEMB_SIMD>::multiply_dense(const DenseProductJob&, int64_t);

}  // namespace graphemb::cpu
