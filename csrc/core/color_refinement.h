// Node invariants that do not depend on node order: Weisfeiler-Lehman colors, as hashes that are
// comparable between graphs, and triangle counts.
#pragma once

#include "core/random.h"

namespace graphemb {

GRAPHEMB_INLINE uint64_t hash_pair(uint64_t first, uint64_t second) {
  return Random(first, 0).get_bits(second);
}

struct HashPairs {
  int64_t count;
  const uint64_t *first, *second;
  uint64_t* hashes;

  GRAPHEMB_INLINE void operator()(int64_t i) const { hashes[i] = hash_pair(first[i], second[i]); }
};

// One refinement round. A sum of hashes represents a multiset, so neighbors need no sorting.
struct RefineColors {
  int64_t count;
  const Offset* offsets;
  const Node* targets;
  const uint64_t* edge_labels;  // null for none
  const uint64_t* colors;
  uint64_t* refined_colors;

  GRAPHEMB_INLINE void operator()(int64_t node) const {
    uint64_t neighbor_hash = 0;
    for (Offset arc = offsets[node]; arc < offsets[node + 1]; ++arc) {
      const uint64_t color = colors[targets[arc]];
      neighbor_hash += edge_labels ? hash_pair(edge_labels[arc], color) : hash_pair(0, color);
    }
    refined_colors[node] = hash_pair(colors[node], neighbor_hash);
  }
};

// For each node v, the ordered pairs (u, w) with arcs v -> u, v -> w and u -> w, all three
// distinct.
struct CountTriangles {
  int64_t count;
  const Offset* offsets;
  const Node* targets;
  int64_t* triangle_counts;

  GRAPHEMB_INLINE void operator()(int64_t node) const {
    int64_t total = 0;
    for (Offset arc = offsets[node]; arc < offsets[node + 1]; ++arc) {
      if (targets[arc] != node) {
        total += count_common_targets(static_cast<Node>(node), targets[arc]);
      }
    }
    triangle_counts[node] = total;
  }

 private:
  GRAPHEMB_INLINE int64_t count_common_targets(Node first, Node second) const {
    const bool is_shorter =
        offsets[first + 1] - offsets[first] < offsets[second + 1] - offsets[second];
    const Node shorter = is_shorter ? first : second, longer = is_shorter ? second : first;
    const Node *a = targets + offsets[shorter], *const a_end = targets + offsets[shorter + 1];
    const Node *b = targets + offsets[longer], *const b_end = targets + offsets[longer + 1];
    // A linear merge would scan a hub's whole row for each of its low-degree neighbors.
    const bool uses_binary_search = b_end - b > 8 * (a_end - a);
    int64_t common_count = 0;
    while (a < a_end && b < b_end) {
      if (uses_binary_search) {
        for (int64_t span = b_end - b; span > 1; span -= span / 2) {
          b += b[span / 2] <= *a ? span / 2 : 0;
        }
      }
      const Node x = *a, y = *b;
      common_count += (x == y) & (x != first) & (x != second);
      a += uses_binary_search | (x <= y), b += y <= x;
    }
    return common_count;
  }
};

}  // namespace graphemb
