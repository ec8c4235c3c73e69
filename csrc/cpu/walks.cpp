// Walks on the CPU. A step is a chain of cache misses, so a group of walks advances together: each
// stage prefetches for all of them what the next stage reads.
#include "cpu/kernels.h"

namespace graphemb::cpu {
namespace {

constexpr int kGroupSize = 64;

GRAPHEMB_INLINE void prefetch_arc(const Graph& graph, Offset arc) {
  __builtin_prefetch(graph.targets + arc);
  if (graph.alias) __builtin_prefetch(graph.alias + arc);
}

template <typename Policy, typename Id>
GRAPHEMB_INLINE void draw_direct_group(const WalkJob<Policy, Id>& job, const Graph& graph,
                                       int64_t first_walk, int size) {
  const Policy policy = job.policy;
  typename Policy::State states[kGroupSize];
  Random random[kGroupSize];
  Node next_row[kGroupSize];
  Offset arc[kGroupSize];
  uint32_t uniform_bits[kGroupSize];
  const int64_t length = job.length;
  Id* const walks = job.walks + first_walk * length;
  for (int i = 0; i < size; ++i) {
    random[i] = Random(job.seed, first_walk + i);
    states[i] = policy.get_initial_state(first_walk + i);
    const Node start = graph.get_valid_node(job.starts[first_walk + i]);
    walks[i * length] = start, next_row[i] = policy.get_row(start, states[i]);
  }
  for (int64_t step = 1; step < length; ++step) {
    bool any_active = false;
    for (int i = 0; i < size; ++i) {
      const Row row = next_row[i] == kNoNode ? Row{0, 0} : graph.get_row(next_row[i]);
      const IndexSample sample = sample_index(random[i].next(), row.degree);
      arc[i] = row.degree == 0 ? -1 : row.begin + sample.index;
      uniform_bits[i] = sample.uniform_bits, any_active |= row.degree != 0;
      prefetch_arc(graph, arc[i]);
    }
    if (!any_active) {
      for (int i = 0; i < size; ++i) {
        for (int64_t position = step; position < length; ++position) {
          walks[i * length + position] = kNoNode;
        }
      }
      return;
    }
    for (int i = 0; i < size; ++i) {
      const Node node = arc[i] < 0 ? kNoNode : graph.get_neighbor(arc[i], uniform_bits[i]);
      walks[i * length + step] = node, next_row[i] = policy.get_row(node, states[i]);
      __builtin_prefetch(graph.offsets + next_row[i]);
      __builtin_prefetch(walks + i * length + step + 8, 1);
    }
  }
}

// Walks need different numbers of trials, so a lane starts the next walk as soon as it finishes.
template <typename Policy, typename Id>
GRAPHEMB_INLINE void draw_rejection_range(const WalkJob<Policy, Id>& job, const Graph& graph,
                                          int64_t next_walk, int64_t end) {
  struct Lane {
    typename Policy::Walker walker;
    Id *cursor, *cursor_end;
  };
  const Policy policy = job.policy;
  Lane lanes[kGroupSize];
  const auto start_next_walk = [&](Lane& lane) __attribute__((noinline)) {
    for (; next_walk < end; ++next_walk) {
      lane.cursor = job.walks + next_walk * job.length;
      lane.cursor_end = lane.cursor + job.length;
      lane.walker.random = Random(job.seed, next_walk);
      const Node start = job.graph.get_valid_node(job.starts[next_walk]);
      const Node first_neighbor = draw_next_node(job.graph, start, lane.walker.random);
      *lane.cursor++ = start;
      *lane.cursor++ = first_neighbor;
      if (first_neighbor != kNoNode) {
        job.policy.start_walker(job.graph, lane.walker, start, first_neighbor);
        ++next_walk;
        return true;
      }
      while (lane.cursor < lane.cursor_end) *lane.cursor++ = kNoNode;
    }
    return false;
  };

  // Starts a trial in `lane`, or returns false if no walks remain.
  const auto propose_next = [&](Lane& lane) __attribute__((always_inline)) {
    while (__builtin_expect(
        lane.cursor == lane.cursor_end || !policy.propose_arc(graph, lane.walker), 0)) {
      while (lane.cursor < lane.cursor_end) *lane.cursor++ = kNoNode;
      if (!start_next_walk(lane)) return false;
    }
    prefetch_arc(graph, lane.walker.arc);
    return true;
  };

  int active_count = 0;
  for (; active_count < kGroupSize; ++active_count) {
    lanes[active_count].cursor = lanes[active_count].cursor_end = nullptr;
    if (!propose_next(lanes[active_count])) break;
  }
  while (active_count > 0) {
    for (Lane* lane = lanes; lane < lanes + active_count; ++lane) {
      __builtin_prefetch(policy.read_candidate(graph, lane->walker));
    }
    int kept_count = 0;
    for (Lane* lane = lanes; lane < lanes + active_count; ++lane) {
      const bool is_accepted = policy.finish_trial(graph, lane->walker);
      *lane->cursor = lane->walker.current;
      lane->cursor += is_accepted;
      __builtin_prefetch(lane->cursor + 8, 1);
      if (!propose_next(*lane)) continue;
      if (__builtin_expect(lane != lanes + kept_count, 0)) lanes[kept_count] = *lane;
      ++kept_count;
    }
    active_count = kept_count;
  }
}

// Setting fields to constants lets the compiler drop the branches on them.
template <bool kIsWeighted>
GRAPHEMB_INLINE Graph specialize_graph(Graph graph) {
  if (!kIsWeighted) graph.weights = nullptr, graph.alias = nullptr;
  return graph;
}

template <bool kIsWeighted, typename Policy, typename Id>
void draw_walk_range(const WalkJob<Policy, Id>& job, int64_t begin, int64_t end) {
  const Graph graph = specialize_graph<kIsWeighted>(job.graph);
  if constexpr (Policy::kUsesRejection) {
    draw_rejection_range(job, graph, begin, end);
  } else {
    for (; begin < end; begin += kGroupSize) {
      draw_direct_group(job, graph, begin, static_cast<int>(min<int64_t>(kGroupSize, end - begin)));
    }
  }
}

struct PrivateCounter {
  static uint64_t claim_slot(uint64_t* slot, uint64_t value) {
    return *slot = *slot ? *slot : value;
  }
  static void increment_slot(uint64_t* slot) { ++*slot; }
};

struct SharedCounter {
  static uint64_t claim_slot(uint64_t* slot, uint64_t value) {
    uint64_t current = __atomic_load_n(slot, __ATOMIC_RELAXED);
    if (!current) {
      __atomic_compare_exchange_n(slot, &current, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    }
    return current ? current : value;
  }
  static void increment_slot(uint64_t* slot) { __atomic_fetch_add(slot, 1, __ATOMIC_RELAXED); }
};

template <typename Counter>
void draw_anonymous_range(AnonymousWalkJob job, int64_t range, int64_t begin, int64_t end) {
  constexpr int kLanes = 32;
  if (job.graph.weights) {
    for (; begin < end; begin += kLanes) job.run<kLanes, Counter>(range, begin);
  } else {
    job.graph = specialize_graph<false>(job.graph);
    for (; begin < end; begin += kLanes) job.run<kLanes, Counter>(range, begin);
  }
}

}  // namespace

template <Simd kSimd>
template <typename Policy, typename Id>
void Kernels<kSimd>::draw_walks(const WalkJob<Policy, Id>& job, int64_t begin, int64_t end) {
  job.graph.weights ? draw_walk_range<true>(job, begin, end)
                    : draw_walk_range<false>(job, begin, end);
}

template <Simd kSimd>
void Kernels<kSimd>::draw_anonymous_walks(const AnonymousWalkJob& job, int64_t range, int64_t begin,
                                          int64_t end, bool is_shared) {
  is_shared ? draw_anonymous_range<SharedCounter>(job, range, begin, end)
            : draw_anonymous_range<PrivateCounter>(job, range, begin, end);
}

template void Kernels<Simd::GRAPHEMB_SIMD>::draw_anonymous_walks(const AnonymousWalkJob&, int64_t,
                                                                 int64_t, int64_t, bool);
#define GRAPHEMB_WALK(...) \
  template void Kernels<Simd::GRAPHEMB_SIMD>::draw_walks(const __VA_ARGS__&, int64_t, int64_t);
GRAPHEMB_WALK_JOBS(GRAPHEMB_WALK)

}  // namespace graphemb::cpu
