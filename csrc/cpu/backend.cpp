// Distributes jobs over threads and selects the instruction set.
#include "backend.h"

#include <mutex>

#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/search.h"

namespace graphemb::cpu {
namespace {

template <typename Body>
void dispatch_simd([[maybe_unused]] Simd simd, const Body& body) {
#ifdef __x86_64__
  if (simd == Simd::kAvx512) return body(Kernels<Simd::kAvx512>());
  if (simd == Simd::kAvx2) return body(Kernels<Simd::kAvx2>());
#endif
  body(Kernels<Simd::kBaseline>());
}

// Returns the widest allowed instruction set whose vector is no wider than `column_count`.
Simd select_simd(int64_t column_count, const Launch& launch) {
  const Simd widest = column_count >= 16  ? Simd::kAvx512
                      : column_count >= 8 ? Simd::kAvx2
                                          : Simd::kBaseline;
  return std::min(launch.simd, widest);
}

// Returns a chunk size in [min_size, max_size] that gives each thread about 8 chunks, for balance.
int64_t compute_grain_size(int64_t count, int thread_count, int64_t min_size, int64_t max_size) {
  return std::clamp<int64_t>(count / (8 * int64_t{thread_count}), min_size,
                             std::max(min_size, max_size));
}

template <typename Job>
void run_map(const Job& job, const Launch& launch) {
  parallel_for(job.count, compute_grain_size(job.count, launch.worker_count, 512, 4096),
               launch.worker_count, [&](int64_t begin, int64_t end) {
                 const Job local_job = job;
                 for (int64_t i = begin; i < end; ++i) local_job(i);
               });
}

template <typename Policy, typename Id>
void draw_walks(const WalkJob<Policy, Id>& job, const Launch& launch) {
  const int64_t grain_size = compute_grain_size(job.walk_count, launch.worker_count, 256, 8192);
  dispatch_simd(launch.simd, [&](auto kernels) {
    parallel_for(job.walk_count, grain_size, launch.worker_count,
                 [&](int64_t begin, int64_t end) { kernels.draw_walks(job, begin, end); });
  });
}

template <typename Samples>
void measure_loss(const TrainJob<Samples>& job, const Launch& launch) {
  dispatch_simd(select_simd(job.dim, launch), [&](auto kernels) {
    parallel_for(job.task_count, compute_grain_size(job.task_count, launch.worker_count, 1, 16),
                 launch.worker_count,
                 [&](int64_t begin, int64_t end) { kernels.measure_loss(job, begin, end); });
  });
}

// Computes the coefficients in parallel over tasks, then accumulates them in parallel over columns.
// No two threads write the same value, and the sums do not depend on the thread count.
template <typename Samples>
void compute_gradient(const TrainJob<Samples>& job, const Launch& launch) {
  constexpr int64_t kTasksPerLog = 2, kLogsPerThread = 8, kLineColumns = 16;
  const int64_t line_count = std::max<int64_t>(1, job.dim / kLineColumns);
  const int64_t slab_count = std::min<int64_t>(line_count, launch.worker_count);
  const auto get_column = [&](int64_t slab) {
    return slab == slab_count ? job.dim : slab * line_count / slab_count * kLineColumns;
  };
  std::vector<StepLog> logs(kLogsPerThread * launch.worker_count);
  std::vector<float> discarded_row(job.dim);
  dispatch_simd(select_simd(job.dim, launch), [&](auto kernels) {
    for (int64_t first_index = 0; first_index < job.task_count;
         first_index += kTasksPerLog * logs.size()) {
      const int64_t count =
          std::min<int64_t>(job.task_count - first_index, kTasksPerLog * logs.size());
      for (StepLog& log : logs) log.clear();
      parallel_for(count, kTasksPerLog, launch.worker_count, [&](int64_t begin, int64_t end) {
        kernels.record_steps(job, first_index + begin, first_index + end, discarded_row.data(),
                             logs[begin / kTasksPerLog]);
      });
      parallel_for(slab_count, 1, launch.worker_count, [&](int64_t slab, int64_t) {
        for (const StepLog& log : logs) {
          kernels.add_gradient(log, get_column(slab), get_column(slab + 1));
        }
      });
    }
  });
}

template <typename Samples>
void run_tiles(const TrainJob<Samples>& job, const Launch& launch) {
  if (job.pass == Pass::kLoss) return measure_loss(job, launch);
  if (job.pass == Pass::kGradient) return compute_gradient(job, launch);
  ChunkQueue chunks(job.task_count, compute_grain_size(job.task_count, launch.worker_count, 1, 16));
  const float merge_weight =
      compute_merge_weight(job.task_count, launch.worker_count, job.first_rate);
  std::mutex merge_mutex;
  dispatch_simd(select_simd(job.dim, launch), [&](auto kernels) {
    run_on_threads(chunks.select_thread_count(launch.worker_count), [&] {
      ThreadLocalRows center(job.center, job.dim), private_context(job.context, job.dim);
      ThreadLocalRows& context = job.context.data == job.center.data ? center : private_context;
      chunks.process_chunks(
          [&](int64_t begin, int64_t end) { kernels.run_sgd(job, center, context, begin, end); });
      const std::lock_guard<std::mutex> lock(merge_mutex);
      center.merge_deltas(merge_weight), private_context.merge_deltas(merge_weight);
    });
  });
}

template <typename Value>
void multiply_sparse(const SparseProductJob<Value>& job, const Launch& launch) {
  constexpr int64_t kProductsPerChunk = 1 << 19;
  const int64_t products_per_row =
      (job.entry_count / job.row_count + 2) * std::max<int64_t>(job.width, 32);
  dispatch_simd(select_simd(job.width, launch), [&](auto kernels) {
    parallel_for(job.row_count, ceil_div(kProductsPerChunk, products_per_row), launch.worker_count,
                 [&](int64_t begin, int64_t end) { kernels.multiply_sparse(job, begin, end); });
  });
}

}  // namespace

#define GRAPHEMB_MAP(Job) \
  void run(const Job& job, const Launch& launch) { run_map(job, launch); }
#define GRAPHEMB_WALK(...) \
  void run(const __VA_ARGS__& job, const Launch& launch) { draw_walks(job, launch); }
#define GRAPHEMB_TRAIN(Job) \
  void run(const Job& job, const Launch& launch) { run_tiles(job, launch); }
#define GRAPHEMB_PRODUCT(Job) \
  void run(const Job& job, const Launch& launch) { multiply_sparse(job, launch); }
GRAPHEMB_PRODUCT_JOBS(GRAPHEMB_PRODUCT)
GRAPHEMB_MAP_JOBS(GRAPHEMB_MAP)
GRAPHEMB_WALK_JOBS(GRAPHEMB_WALK)
GRAPHEMB_TRAIN_JOBS(GRAPHEMB_TRAIN)

RecordedStep& StepLog::append() {
  if (size_ == steps_.size()) steps_.emplace_back(), begin_ = steps_.data();
  return steps_[size_++];
}

void run(const AdamJob& job, const Launch& launch) {
  dispatch_simd(launch.simd, [&](auto kernels) {
    parallel_for(job.entry_count, ceil_div<int64_t>(1 << 15, job.dim), launch.worker_count,
                 [&](int64_t begin, int64_t end) { kernels.update_rows(job, begin, end); });
  });
}

void run(const DenseProductJob& job, const Launch& launch) {
  dispatch_simd(launch.simd, [&](auto kernels) {
    parallel_for(job.part_count * job.count_row_blocks() * job.count_column_blocks(), 1,
                 launch.worker_count,
                 [&](int64_t block, int64_t) { kernels.multiply_dense(job, block); });
  });
}

void run(const SearchJob& job, const Launch& launch) {
  dispatch_simd(launch.simd, [&](auto kernels) {
    const auto multiply = [&](const DenseProductJob& tile) { kernels.multiply_dense(tile, 0); };
    parallel_for(job.query_count, SearchJob::kQueryBatchSize, launch.worker_count,
                 [&](int64_t begin, int64_t end) { search_top_k(job, begin, end, multiply); });
  });
}

// One thread processes each range and counts without atomics, unless ranges are fewer than threads.
void run(const AnonymousWalkJob& job, const Launch& launch) {
  constexpr int64_t kChunkSize = 4096;
  const bool is_split = launch.worker_count > 1 && job.range_count < launch.worker_count &&
                        job.walks_per_range > kChunkSize;
  const int64_t chunk_count = is_split ? ceil_div(job.walks_per_range, kChunkSize) : 1;
  const int64_t grain_size = ceil_div(kChunkSize, job.walks_per_range);
  dispatch_simd(launch.simd, [&](auto kernels) {
    parallel_for(
        job.range_count * chunk_count, grain_size, launch.worker_count,
        [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t first_index = i % chunk_count * kChunkSize;
            const int64_t end_index = is_split
                                          ? std::min(job.walks_per_range, first_index + kChunkSize)
                                          : job.walks_per_range;
            kernels.draw_anonymous_walks(job, i / chunk_count, first_index, end_index, is_split);
          }
        });
  });
}

std::vector<Simd> get_supported_simd() {
  std::vector<Simd> paths{Simd::kBaseline};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    paths.push_back(Simd::kAvx2);
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
      paths.push_back(Simd::kAvx512);
    }
  }
#endif
  return paths;
}

}  // namespace graphemb::cpu
