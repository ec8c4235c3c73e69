// Runs a loop on several threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>

namespace graphemb::cpu {

// Calls `work` concurrently on up to `thread_count` threads, including the caller, and joins them.
void run_on_threads(int thread_count, const std::function<void()>& work);

// Dynamic scheduling: threads take chunks of `grain_size` items in ascending order.
class ChunkQueue {
 public:
  ChunkQueue(int64_t count, int64_t grain_size) : count_(count), grain_size_(grain_size) {}

  int select_thread_count(int thread_count) const {
    return count_ > grain_size_ ? thread_count : 1;
  }

  // Calls body(begin, end) until none are left.
  template <typename Body>
  void process_chunks(const Body& body) {
    for (int64_t begin; (begin = next_.fetch_add(grain_size_)) < count_;) {
      body(begin, std::min(count_, begin + grain_size_));
    }
  }

 private:
  const int64_t count_, grain_size_;
  std::atomic<int64_t> next_{0};
};

template <typename Body>
void parallel_for(int64_t count, int64_t grain_size, int thread_count, const Body& body) {
  ChunkQueue chunks(count, grain_size);
  run_on_threads(chunks.select_thread_count(thread_count), [&] { chunks.process_chunks(body); });
}

}  // namespace graphemb::cpu
