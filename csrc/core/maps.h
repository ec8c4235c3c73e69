// Jobs whose items are independent: a driver calls job(i) for every i below job.count.
#pragma once

#include "core/graph.h"

namespace graphemb {

struct BuildNeighborSets {
  int64_t count;
  Graph graph;
  Bucket* buckets;

  GRAPHEMB_INLINE void operator()(int64_t node) const {
    build_neighbor_set(graph, static_cast<Node>(node), buckets);
  }
};

struct BuildRowAliases {
  int64_t count;
  Graph graph;
  AliasSlot* alias;
  double* strength;

  GRAPHEMB_INLINE void operator()(int64_t node) const {
    build_row_alias(graph, static_cast<Node>(node), alias, strength);
  }
};

struct DrawFromAlias {
  int64_t count;
  AliasTable table;
  Random random;
  int32_t* draws;

  GRAPHEMB_INLINE void operator()(int64_t i) const {
    draws[i] = table.draw_item(random.get_bits(i));
  }
};

// One neighbor of each source, in proportion to weight; kNoNode where there is none.
struct DrawNeighbors {
  int64_t count;
  Graph graph;
  Random random;
  const Node* sources;
  Node* targets;

  GRAPHEMB_INLINE void operator()(int64_t i) const {
    const Node source = graph.get_valid_node(sources[i]);
    const Row row = source == kNoNode ? Row{0, 0} : graph.get_row(source);
    targets[i] = row.degree == 0 ? kNoNode : graph.draw_neighbor(row, random.get_bits(i));
  }
};

struct FillUniform {
  int64_t count;
  float bound;
  Random random;
  float* values;

  GRAPHEMB_INLINE void operator()(int64_t i) const {
    values[i] = static_cast<int32_t>(random.get_bits(i) >> 32) * (0x1p-31f * bound);
  }
};

// Positions [begin, begin + count) of an infinite sequence of permutations of [0, size). Each
// permutation is a Feistel network with cycle walking, so none is stored.
struct Shuffle {
  int64_t count;
  int64_t begin, size;
  uint64_t seed;
  int32_t* indices;

  GRAPHEMB_INLINE void operator()(int64_t i) const {
    constexpr uint64_t kRoundCount = 6;
    const Random random(seed, (begin + i) / size);
    int half_bits = 2;
    while ((int64_t{1} << 2 * half_bits) < size) ++half_bits;
    const uint64_t mask = (uint64_t{1} << half_bits) - 1;
    uint64_t index = (begin + i) % size;
    do {
      for (uint64_t round = 0; round < kRoundCount; ++round) {
        const uint64_t low = index & mask, high = index >> half_bits;
        index = low << half_bits | ((high ^ random.get_bits(low * kRoundCount + round)) & mask);
      }
    } while (index >= static_cast<uint64_t>(size));
    indices[i] = static_cast<int32_t>(index);
  }
};

}  // namespace graphemb
