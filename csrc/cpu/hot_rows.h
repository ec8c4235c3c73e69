// One thread's view of a table, with private copies of its hot rows.
//
// A row that all threads write frequently, such as a hub's or the Huffman root's, causes cache-line
// contention that can make two threads slower than one. So each thread updates a private copy, and
// adds its weighted delta to the table at the end of the call.
#pragma once

#include <string.h>

#include <algorithm>
#include <memory>
#include <new>

#include "core/tile.h"

namespace graphemb::cpu {

// Returns the weight of each thread's delta: 1 (a sum) while the stale steps are small, falling to
// 1 / active_threads (a mean), which is stable for any thread count.
inline float compute_merge_weight(int64_t task_count, int thread_count, float rate) {
  constexpr float kTermsPerTask = 128;
  const float active_threads = std::clamp<int64_t>(task_count, 1, thread_count);
  const float stale_step = (1 - 1 / active_threads) * task_count * kTermsPerTask * rate;
  return 1 / std::clamp(stale_step, 1.0f, active_threads);
}

class ThreadLocalRows {
 public:
  ThreadLocalRows(const Table& table, int64_t dim) : table_(table), dim_(dim) {
    std::fill_n(row_in_slot_, table.hot_row_count + 1, kNoNode);
    row_in_slot_[0] = 0;
    if (!table.hot_slots) return;
    const int64_t value_count = 2 * (table.hot_row_count + 1) * dim;
    copies_.reset(static_cast<float*>(::operator new(value_count * sizeof(float), kCacheLine)));
  }

  // Writes to `addresses` this thread's address of the rows get_id(0) .. get_id(count - 1).
  template <typename GetId>
  GRAPHEMB_INLINE void find_rows(int count, const GetId& get_id, float** addresses) {
    const Table table = table_;
    const int64_t dim = dim_;
    if (!table.hot_slots) {
      for (int i = 0; i < count; ++i) addresses[i] = table.data + table.clamp_row(get_id(i)) * dim;
      return;
    }
    float* const bases[] = {table.data, copies_.get()};
    for (int i = 0; i < count; ++i) {
      const int64_t row = table.clamp_row(get_id(i));
      const int slot = min<uint32_t>(table.hot_slots[row], table.hot_row_count);
      if (__builtin_expect(row_in_slot_[slot] == kNoNode, 0)) cache_row(slot, row);
      // Branch-free, because `is_hot` is unpredictable.
      const int64_t is_hot = slot != 0;
      addresses[i] = bases[is_hot] + (slot + (row & (is_hot - 1))) * dim;
    }
  }

  // Adds this thread's deltas, times `merge_weight`, to the table. The caller must hold a lock.
  void merge_deltas(float merge_weight) const {
    for (int slot = 1; slot <= table_.hot_row_count; ++slot) {
      if (row_in_slot_[slot] == kNoNode) continue;
      float* const shared = table_.data + row_in_slot_[slot] * dim_;
      const float *const local = get_copy(slot), *const snapshot = get_snapshot(slot);
      GRAPHEMB_VECTORIZE
      for (int64_t j = 0; j < dim_; ++j) shared[j] += merge_weight * (local[j] - snapshot[j]);
    }
  }

 private:
  static constexpr std::align_val_t kCacheLine{64};

  struct AlignedDeleter {
    void operator()(float* copies) const { ::operator delete(copies, kCacheLine); }
  };

  GRAPHEMB_INLINE float* get_copy(int slot) const { return copies_.get() + slot * dim_; }
  GRAPHEMB_INLINE float* get_snapshot(int slot) const {
    return get_copy(table_.hot_row_count + 1 + slot);
  }

  GRAPHEMB_INLINE void cache_row(int slot, int64_t row) {
    const size_t byte_count = dim_ * sizeof(float);
    memcpy(get_snapshot(slot), memcpy(get_copy(slot), table_.data + row * dim_, byte_count),
           byte_count);
    row_in_slot_[slot] = static_cast<Node>(row);
  }

  const Table table_;
  const int64_t dim_;
  std::unique_ptr<float, AlignedDeleter> copies_;
  Node row_in_slot_[kMaxHotRows + 1];
};

}  // namespace graphemb::cpu
