// Walks: one thread for each walk. A step is a chain of dependent loads, so throughput depends on
// the number of walks in flight.
//
// A warp fills a 32 x 32 output tile in shared memory and then writes it row by row, which
// coalesces the stores. Within a tile each thread runs one trial in every iteration, at its own
// step, so a rejection stalls other threads only at the end of the tile.
#include "cuda/launch.cuh"

namespace graphemb::cuda {
namespace {

constexpr int kBlockWarps = 4, kBlockThreads = kBlockWarps * kWarpSize;
// Eight blocks leave a thread 64 registers. sm_120 needs more, and its shared memory holds only
// five.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1200
constexpr int kDirectResidentBlocks = 5;
#else
constexpr int kDirectResidentBlocks = 8;
#endif

struct SharedOutputTiles {
  // The odd stride keeps a column's entries in different banks.
  Node nodes[kBlockWarps][kWarpSize][kWarpSize + 1];
};

// One walk under either type of policy. `try_step` runs a trial and returns whether it succeeded.
template <typename Policy, bool kUsesRejection = Policy::kUsesRejection>
struct ThreadWalker {
  Random random;
  Node current;
  typename Policy::State state;

  __device__ __forceinline__ ThreadWalker(const Policy& policy, Random random, int64_t walk_index,
                                          Node start)
      : random(random), current(start), state(policy.get_initial_state(walk_index)) {}

  __device__ __forceinline__ void take_first_step(const Graph& graph, const Policy& policy) {
    try_step(graph, policy);
  }

  __device__ __forceinline__ bool try_step(const Graph& graph, const Policy& policy) {
    current = draw_next_node(graph, policy.get_row(current, state), random);
    return true;
  }
};

template <typename Policy>
struct ThreadWalker<Policy, true> : Policy::Walker {
  __device__ __forceinline__ ThreadWalker(const Policy&, Random random, int64_t, Node start)
      : Policy::Walker{} {
    this->random = random, this->current = start;
  }

  __device__ __forceinline__ void take_first_step(const Graph& graph, const Policy& policy) {
    const Node next_node = draw_next_node(graph, this->current, this->random);
    if (next_node != kNoNode) policy.start_walker(graph, *this, this->current, next_node);
    this->current = next_node;
  }

  __device__ __forceinline__ bool try_step(const Graph& graph, const Policy& policy) {
    if (this->current == kNoNode || !policy.propose_arc(graph, *this)) {
      this->current = kNoNode;
      return true;
    }
    policy.read_candidate(graph, *this);
    return policy.finish_trial(graph, *this);
  }
};

template <typename Policy, typename Id>
__global__ void __launch_bounds__(kBlockThreads, Policy::kUsesRejection ? 6 : kDirectResidentBlocks)
    walk_kernel(const WalkJob<Policy, Id> job) {
  const int lane = threadIdx.x % kWarpSize;
  auto& output_tile = get_shared_memory<SharedOutputTiles>().nodes[threadIdx.x / kWarpSize];

  for (int64_t first_walk = get_thread_index() - lane; first_walk < job.walk_count;
       first_walk += count_grid_threads()) {
    const int row_count = static_cast<int>(min<int64_t>(kWarpSize, job.walk_count - first_walk));
    // Lanes past the end repeat the last walk, and store nothing.
    const int64_t walk_index = first_walk + min(lane, row_count - 1);
    ThreadWalker<Policy> walker(job.policy, Random(job.seed, walk_index), walk_index,
                                job.graph.get_valid_node(job.starts[walk_index]));

    for (int64_t first_step = 0; first_step < job.length; first_step += kWarpSize) {
      const int step_count = static_cast<int>(min<int64_t>(kWarpSize, job.length - first_step));
      int filled_count = 0;
      if (first_step == 0) {
        output_tile[lane][filled_count++] = walker.current;
        walker.take_first_step(job.graph, job.policy);
        output_tile[lane][filled_count++] = walker.current;
      }
      while (filled_count < step_count) {
        const bool is_accepted = walker.try_step(job.graph, job.policy);
        output_tile[lane][filled_count] = walker.current;
        filled_count += is_accepted;
      }
      __syncwarp();
      if (lane < step_count) {
        Id* const column = job.walks + first_walk * job.length + first_step + lane;
        for (int row = 0; row < row_count; ++row) column[row * job.length] = output_tile[row][lane];
      }
      __syncwarp();
    }
  }
}

template <typename Policy, typename Id>
void draw_walks(const WalkJob<Policy, Id>& job, const Launch& launch) {
  launch_kernel(walk_kernel<Policy, Id>, job, ceil_div<int64_t>(job.walk_count, kBlockThreads),
                kBlockThreads, sizeof(SharedOutputTiles), launch);
}

}  // namespace

#define GRAPHEMB_WALK(...) \
  void run(const __VA_ARGS__& job, const Launch& launch) { draw_walks(job, launch); }
GRAPHEMB_WALK_JOBS(GRAPHEMB_WALK)

}  // namespace graphemb::cuda
