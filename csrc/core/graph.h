// A graph in CSR form, with the alias tables and neighbor hash sets for sampling.
#pragma once

#include "core/alias.h"

namespace graphemb {

// A node's neighbors as a hash set: buckets of one 32-byte sector, about half full, filled from
// slot 0. A full bucket overflows into the node's next bucket.
constexpr int kBucketSlots = 8;
struct alignas(32) Bucket {
  Node slots[kBucketSlots];
};

// The arcs out of one node.
struct Row {
  Offset begin;
  int32_t degree;
};

struct BucketRange {
  Offset first;
  uint32_t count;

  GRAPHEMB_INLINE BucketRange(Node node, Row row)
      : first((row.begin >> 2) + node),
        count(static_cast<uint32_t>(((row.begin & 3) + row.degree) >> 2) + 1) {}

  GRAPHEMB_INLINE Offset get_home_bucket(Node key) const {
    const uint32_t hash = static_cast<uint32_t>(key) * 0x9e3779b1u;
    return first + static_cast<Offset>((static_cast<uint64_t>(hash) * count) >> 32);
  }

  GRAPHEMB_INLINE Offset get_next_bucket(Offset bucket) const {
    return bucket + 1 == first + count ? first : bucket + 1;
  }
};

GRAPHEMB_INLINE int64_t count_buckets(int64_t node_count, int64_t arc_count) {
  return arc_count / 4 + node_count;
}

GRAPHEMB_INLINE bool contains_key(const Bucket& bucket, Node key) {
#if defined(__AVX2__) && !defined(__CUDACC__)
  typedef int Lanes __attribute__((vector_size(32), may_alias));
  typedef float Signs __attribute__((vector_size(32)));
  return __builtin_ia32_movmskps256(
             reinterpret_cast<Signs>(*reinterpret_cast<const Lanes*>(&bucket) == key)) != 0;
#else
  const Bucket loaded = bucket;
  int matches = 0;
  for (int slot = 0; slot < kBucketSlots; ++slot) matches |= loaded.slots[slot] == key;
  return matches != 0;
#endif
}

GRAPHEMB_INLINE bool is_full(const Bucket& bucket) {
  return bucket.slots[kBucketSlots - 1] != kNoNode;
}

struct Graph {
  int64_t node_count;
  bool directed;
  const Offset* offsets;
  const Node* targets;     // ascending within a row
  const float* weights;    // positive; null when unweighted, as are the next two
  const AliasSlot* alias;  // one slot for each arc; an alias is a node
  const double* strength;  // the sum of each row's weights
  const Bucket* buckets;   // null unless a second-order walk needs them

  GRAPHEMB_INLINE Node get_valid_node(int64_t id) const {
    return id >= 0 && id < node_count ? static_cast<Node>(id) : kNoNode;
  }

  GRAPHEMB_INLINE Row get_row(Node node) const {
    const Offset begin = offsets[node];
    return {begin, static_cast<int32_t>(offsets[node + 1] - begin)};
  }

  // Returns the neighbor for a uniformly drawn `arc` and the 32-bit value for its alias test.
  GRAPHEMB_INLINE Node get_neighbor(Offset arc, uint32_t uniform_bits) const {
    return alias ? resolve_alias(alias[arc], targets[arc], uniform_bits) : targets[arc];
  }

  GRAPHEMB_INLINE Node draw_neighbor(Row row, uint64_t bits) const {
    const IndexSample sample = sample_index(bits, row.degree);
    return get_neighbor(row.begin + sample.index, sample.uniform_bits);
  }

  GRAPHEMB_INLINE bool has_arc(BucketRange source, Node target) const {
    for (Offset bucket = source.get_home_bucket(target);; bucket = source.get_next_bucket(bucket)) {
      const bool is_found = contains_key(buckets[bucket], target);
      if (is_found | !is_full(buckets[bucket])) return is_found;
    }
  }

  GRAPHEMB_INLINE double get_weight(Offset arc) const { return weights ? weights[arc] : 1.0f; }

  // Returns the weight of the arc to `target`, or 0 if there is none. `row` must not be empty.
  GRAPHEMB_INLINE double find_weight(Row row, Node target) const {
    Offset arc = row.begin;
    for (int32_t span = row.degree; span > 1; span -= span / 2) {
      arc += targets[arc + span / 2] <= target ? span / 2 : 0;
    }
    return targets[arc] == target ? get_weight(arc) : 0.0;
  }
};

// Expects buckets filled with kNoNode.
GRAPHEMB_INLINE void build_neighbor_set(const Graph& graph, Node node, Bucket* buckets) {
  const Row row = graph.get_row(node);
  const BucketRange range(node, row);
  for (Offset arc = row.begin; arc < row.begin + row.degree; ++arc) {
    const Node target = graph.targets[arc];
    Offset bucket = range.get_home_bucket(target);
    while (is_full(buckets[bucket])) bucket = range.get_next_bucket(bucket);
    int slot_count = 0;
    for (int slot = 0; slot < kBucketSlots; ++slot) {
      slot_count += buckets[bucket].slots[slot] != kNoNode;
    }
    buckets[bucket].slots[slot_count] = target;
  }
}

GRAPHEMB_INLINE void build_row_alias(const Graph& graph, Node node, AliasSlot* alias,
                                     double* strength) {
  const Row row = graph.get_row(node);
  strength[node] = row.degree == 0
                       ? 0.0
                       : build_alias(graph.weights + row.begin, graph.targets + row.begin,
                                     row.degree, alias + row.begin);
}

}  // namespace graphemb
