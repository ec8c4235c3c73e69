// Jobs with independent items: one thread for each item or anonymous walk. Adjacent threads write
// adjacent results, and a pattern stays in registers until it is ranked.
#include "cuda/launch.cuh"

namespace graphemb::cuda {
namespace {

constexpr int kBlockThreads = 128;

template <typename Job>
__global__ void __launch_bounds__(kBlockThreads) map_kernel(const Job job) {
  for (int64_t i = get_thread_index(); i < job.count; i += count_grid_threads()) job(i);
}

struct AtomicCounter {
  __device__ static uint64_t claim_slot(uint64_t* slot, uint64_t value) {
    auto* const word = reinterpret_cast<unsigned long long*>(slot);
    // A slot's key never changes, so a plain load suffices once the slot is claimed.
    uint64_t current = __ldcg(word);
    if (!current) current = atomicCAS(word, 0ull, static_cast<unsigned long long>(value));
    return current ? current : value;
  }
  __device__ static void increment_slot(uint64_t* slot) {
    atomicAdd(reinterpret_cast<unsigned long long*>(slot), 1ull);
  }
};

__global__ void __launch_bounds__(kBlockThreads) anonymous_kernel(const AnonymousWalkJob job) {
  for (int64_t i = get_thread_index(); i < job.range_count * job.walks_per_range;
       i += count_grid_threads()) {
    job.run<1, AtomicCounter>(i / job.walks_per_range, i % job.walks_per_range);
  }
}

}  // namespace

#define GRAPHEMB_MAP(Job)                                                            \
  void run(const Job& job, const Launch& launch) {                                   \
    launch_kernel(map_kernel<Job>, job, ceil_div<int64_t>(job.count, kBlockThreads), \
                  kBlockThreads, 0, launch);                                         \
  }
GRAPHEMB_MAP_JOBS(GRAPHEMB_MAP)

void run(const AnonymousWalkJob& job, const Launch& launch) {
  launch_kernel(anonymous_kernel, job,
                ceil_div<int64_t>(job.range_count * job.walks_per_range, kBlockThreads),
                kBlockThreads, 0, launch);
}

std::string get_unavailable_reason(int device) {
  try {
    const DeviceGuard guard(device);
    cudaFuncAttributes attributes;
    check_status(cudaFuncGetAttributes(&attributes, anonymous_kernel));
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

}  // namespace graphemb::cuda
