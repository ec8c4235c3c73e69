// A set of a table's rows, as a bitmap with rank and select. It numbers the rows of a sparse
// gradient in ascending order, without a sort and without copying a size to the host.
#pragma once

#include "core/common.h"

namespace graphemb {

struct RowSet {
  uint32_t* bits;  // [word_count]
  // [word_count + 1]. `insert` counts the rows of word i in ranks[i + 1]. The caller's prefix sum
  // then gives the number of rows before each word, which `get_rank` and `select_row` require.
  int32_t* ranks;
  int64_t word_count;
  int64_t capacity = 0;  // `get_rank` is clamped to capacity - 1

  GRAPHEMB_INLINE static int64_t count_words(int64_t row_count) {
    return ceil_div<int64_t>(row_count, 32);
  }

  GRAPHEMB_INLINE void insert(int64_t row) const {
    const uint32_t bit = 1u << row % 32;
    uint32_t* const word = bits + row / 32;
    if (!(load_relaxed(word) & bit) && !(fetch_or(word, bit) & bit)) {
      increment_atomically(ranks + row / 32 + 1);
    }
  }

  GRAPHEMB_INLINE int64_t get_rank(int64_t row) const {
    const uint32_t preceding_count =
        ranks[row / 32] + count_bits(bits[row / 32] & ((1u << row % 32) - 1));
    return min<int64_t>(preceding_count, capacity - 1);
  }

  GRAPHEMB_INLINE int64_t select_row(int32_t rank) const {
    const int64_t word = find_row(ranks, word_count, rank);
    uint32_t remaining_bits = bits[word];
    for (int skipped = ranks[word]; skipped < rank && remaining_bits; ++skipped) {
      remaining_bits &= remaining_bits - 1;
    }
    return 32 * word + count_bits(~remaining_bits & (remaining_bits - 1));
  }
};

// The set's rows, repeated to fill `count` entries; zeros for an empty set.
struct ListRows {
  int64_t count;
  RowSet set;
  int64_t* rows;

  GRAPHEMB_INLINE void operator()(int64_t i) const {
    const int32_t size = set.ranks[set.word_count];
    rows[i] = size > 0 ? set.select_row(static_cast<int32_t>(i) % size) : 0;
  }
};

}  // namespace graphemb
