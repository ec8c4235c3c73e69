// The Huffman tree of hierarchical softmax.
//
// Leaves are 0 .. n-1 and inner node j is n + j; the root is last. links[x] is 2 * j + code bit,
// where inner node j is the parent of x and the code bit selects x among its two children.
#pragma once

#include "core/common.h"

namespace graphemb {

// The construction is sequential, so the job has one item.
struct BuildHuffmanTree {
  static constexpr int64_t count = 1;

  int64_t leaf_count;
  const int64_t* order;         // the leaves by ascending count
  const double* sorted_counts;  // in that order
  // [leaf_count - 1]. Also ascending, so the two smallest counts are at the heads of two queues.
  double* inner_counts;
  int64_t* links;

  GRAPHEMB_INLINE void operator()(int64_t) const {
    int64_t next_leaf = 0, next_inner = 0;
    for (int64_t parent = 0; parent + 1 < leaf_count; ++parent) {
      double total = 0;
      for (int code_bit = 0; code_bit < 2; ++code_bit) {
        const bool takes_leaf =
            next_leaf < leaf_count &&
            (next_inner == parent || sorted_counts[next_leaf] <= inner_counts[next_inner]);
        total += takes_leaf ? sorted_counts[next_leaf] : inner_counts[next_inner];
        links[takes_leaf ? order[next_leaf++] : leaf_count + next_inner++] = 2 * parent + code_bit;
      }
      inner_counts[parent] = total;
    }
  }
};

}  // namespace graphemb
