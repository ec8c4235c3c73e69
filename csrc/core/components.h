// Weakly connected components, by a lock-free union-find forest. A parent is never larger than its
// child, so a component's root is its smallest node, in whatever order the arcs are taken.
#pragma once

#include "core/common.h"

namespace graphemb {

struct UnionFindForest {
  Node* parents;  // initially, parents[node] == node

  GRAPHEMB_INLINE Node find_root(Node node) const {
    for (Node parent = load_relaxed(parents + node); parent != node;) {
      const Node grandparent = load_relaxed(parents + parent);
      // Path splitting. Any ancestor is a valid parent, so concurrent stores are harmless.
      if (grandparent != parent) store_relaxed(parents + node, grandparent);
      node = parent, parent = grandparent;
    }
    return node;
  }

  GRAPHEMB_INLINE void unite_sets(Node first, Node second) const {
    while ((first = find_root(first)) != (second = find_root(second))) {
      const Node child = max(first, second);
      if (compare_and_swap(parents + child, child, min(first, second))) return;
    }
  }
};

// Each item covers `kArcsPerItem` arcs, so that a hub's arcs are distributed over threads.
struct UniteArcs {
  static constexpr int64_t kArcsPerItem = 16;

  int64_t count, node_count, arc_count;
  const Offset* offsets;
  const Node* targets;
  UnionFindForest forest;

  GRAPHEMB_INLINE void operator()(int64_t item) const {
    const Offset begin = item * kArcsPerItem, end = min(arc_count, begin + kArcsPerItem);
    int64_t source = find_row(offsets, node_count, begin);
    for (Offset arc = begin; arc < end; ++arc) {
      if (offsets[source + 1] <= arc) source = min(source + 1, node_count - 1);
      if (offsets[source + 1] <= arc) source = find_row(offsets, node_count, arc);
      if (is_in_range(targets[arc], node_count)) forest.unite_sets(source, targets[arc]);
    }
  }
};

struct FindRoots {
  int64_t count;
  UnionFindForest forest;
  Node* roots;

  GRAPHEMB_INLINE void operator()(int64_t node) const { roots[node] = forest.find_root(node); }
};

}  // namespace graphemb
