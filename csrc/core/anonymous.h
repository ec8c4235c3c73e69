// Anonymous walks: walk, relabel and rank in one pass.
//
// A pattern labels each node by the order of its first visit, from 0. Its rank is its index among
// all patterns of its length in lexicographic order. A walk at a node without arcs repeats that
// node.
#pragma once

#include "core/graph.h"

namespace graphemb {

constexpr int kMaxPatternLength = 16;
// A histogram slot holds (rank + 1) << kCountBits | count, or 0 while it is free.
constexpr int kCountBits = 30;

// completions[position * (length + 1) + label_count] is the number of ways to complete a pattern
// after `position` with `label_count` labels in use. Each smaller label at `position` adds that
// number to the rank.
struct PatternRanking {
  int length;
  const int64_t* completions;

  GRAPHEMB_INLINE int64_t count_completions(int position, int label_count) const {
    return completions[position * (length + 1) + label_count];
  }
};

// Labels and ranks `kLanes` walks in parallel, so that the CPU loops vectorize.
template <int kLanes>
struct PatternEncoder {
  Node nodes[kMaxPatternLength][kLanes];
  int32_t labels[kMaxPatternLength][kLanes];
  int32_t label_count[kLanes] = {};
  int64_t rank[kLanes] = {};

  // Labels nodes[position], which the caller has filled, and updates `rank`.
  GRAPHEMB_INLINE void encode_position(const PatternRanking& ranking, int position) {
    int32_t label[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) label[lane] = label_count[lane];
    for (int earlier_position = 0; earlier_position < position; ++earlier_position) {
      GRAPHEMB_VECTORIZE
      for (int lane = 0; lane < kLanes; ++lane) {
        const int32_t differs = nodes[earlier_position][lane] != nodes[position][lane];
        label[lane] =
            min(label[lane], labels[earlier_position][lane] + differs * kMaxPatternLength);
      }
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      rank[lane] += label[lane] * ranking.count_completions(position, label_count[lane]);
    }
    for (int lane = 0; lane < kLanes; ++lane) {
      labels[position][lane] = label[lane];
      label_count[lane] += label[lane] == label_count[lane];
    }
  }
};

// Draws `walks_per_range` walks from each range of nodes, each from a uniformly drawn node of the
// range. Writes each walk's rank to `ranks`, or counts the ranks in the range's row of `histogram`.
struct AnonymousWalkJob {
  Graph graph;
  PatternRanking ranking;
  uint64_t seed;
  const Node *first_nodes, *range_sizes;
  int64_t range_count, walks_per_range;
  int64_t* ranks;      // [range_count, walks_per_range]
  int64_t* histogram;  // [range_count, capacity], zeroed; capacity >= the distinct patterns
  int64_t capacity;

  // Draws walks [first_walk, first_walk + kLanes) of `range`, and discards those from
  // `walks_per_range` on. `Counter` provides `claim_slot` and `increment_slot`.
  template <int kLanes, typename Counter>
  GRAPHEMB_INLINE void run(int64_t range, int64_t first_walk) const {
    PatternEncoder<kLanes> encoder;
    const Random random(seed, range);
    const auto get_bits = [&](int lane, int position) {
      return random.get_bits((first_walk + lane) * kMaxPatternLength + position);
    };
    for (int lane = 0; lane < kLanes; ++lane) {
      const int64_t start =
          first_nodes[range] + sample_index(get_bits(lane, 0), range_sizes[range]).index;
      encoder.nodes[0][lane] = max(graph.get_valid_node(start), 0);
    }
    GRAPHEMB_UNROLL_ON_DEVICE
    for (int position = 1; position < kMaxPatternLength; ++position) {
      if (position >= ranking.length) break;
      for (int lane = 0; lane < kLanes; ++lane) {
        const Node current = encoder.nodes[position - 1][lane];
        const Row row = graph.get_row(current);
        encoder.nodes[position][lane] =
            row.degree == 0 ? current : graph.draw_neighbor(row, get_bits(lane, position));
      }
    }
    GRAPHEMB_UNROLL_ON_DEVICE
    for (int position = 0; position < kMaxPatternLength; ++position) {
      if (position < ranking.length) encoder.encode_position(ranking, position);
    }
    for (int lane = 0; lane < kLanes && first_walk + lane < walks_per_range; ++lane) {
      if (ranks) {
        ranks[range * walks_per_range + first_walk + lane] = encoder.rank[lane];
      } else {
        count_pattern<Counter>(reinterpret_cast<uint64_t*>(histogram) + range * capacity,
                               encoder.rank[lane]);
      }
    }
  }

 private:
  template <typename Counter>
  GRAPHEMB_INLINE void count_pattern(uint64_t* slots, int64_t rank) const {
    const uint64_t key = rank + 1;
    // If `capacity` covers all patterns, the slot is the rank, so the histogram is sorted.
    int64_t slot = capacity >= ranking.count_completions(0, 1)
                       ? rank
                       : sample_index(key * 0x9e3779b97f4a7c15, capacity).index;
    if (slot < 0 || slot >= capacity) return;
    for (int64_t probe = 0; probe < capacity; ++probe) {
      if (Counter::claim_slot(slots + slot, key << kCountBits) >> kCountBits == key) {
        return Counter::increment_slot(slots + slot);
      }
      if (++slot == capacity) slot = 0;
    }
  }
};

}  // namespace graphemb
