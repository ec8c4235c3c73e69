// How each objective partitions its samples into tiles. See tile.h for the cursor interface.
#pragma once

#include "core/tile.h"

namespace graphemb {

struct Walk {
  const Node* nodes;
  int length;  // without the padding

  GRAPHEMB_INLINE Walk(const Node* walks, int64_t task, int walk_width)
      : nodes(walks + task * walk_width), length(walk_width) {
    if (walk_width == 0 || nodes[walk_width - 1] != kNoNode) return;
    for (int begin = 0; begin < length;) {
      const int middle = begin + (length - begin) / 2;
      if (nodes[middle] == kNoNode) {
        length = middle;
      } else {
        begin = middle + 1;
      }
    }
  }
};

// Skip-gram with negative sampling. Centers: consecutive nodes of a walk. Contexts: the nodes in
// their windows, then their shared negatives. A pair at distance d has weight
// (window + 1 - d) / window, the probability that word2vec's randomly reduced window contains it. A
// center's negatives have a total weight of `negative_ratio` times that of its pairs. One-sided
// walks alternate between forward and backward windows, at twice the weight.
template <int kMaxCenters>
class NegativeSamplingTile;

struct NegativeSamplingSamples {
  template <int kMaxCenters>
  using Tile = NegativeSamplingTile<kMaxCenters>;

  const Node* walks;  // [task_count, walk_width]
  // [task_count, pools_per_walk, pool_size]. A walk with more than `pools_per_walk` spans uses the
  // following walks' pools, so that no negatives are drawn for the padding of short walks.
  const Node* negatives;
  int64_t pool_count;
  int pools_per_walk;
  int walk_width, window;
  int span;  // centers that share one pool; fastest as a multiple of kMaxCenters
  int pool_size;
  float negative_ratio;
  int side;  // of the first walk: 1 forward, -1 backward; 0 for both sides in every walk
};

template <int kMaxCenters>
class NegativeSamplingTile {
 public:
  using Samples = NegativeSamplingSamples;

  static constexpr bool kCentersRepeat = true;
  int center_count, context_count;

  GRAPHEMB_INLINE NegativeSamplingTile(const Samples& samples, int64_t task)
      : samples_(samples), walk_(samples.walks, task, samples.walk_width) {
    side_ = task % 2 ? -samples.side : samples.side;
    first_pool_ = task * samples.pools_per_walk;
    set_position(0);
  }

  GRAPHEMB_INLINE bool is_done() const { return position_ >= walk_.length || walk_.length < 2; }
  GRAPHEMB_INLINE void advance() { set_position(position_ + center_count); }

  GRAPHEMB_INLINE Node get_center(int i) const { return walk_.nodes[position_ + i]; }
  GRAPHEMB_INLINE Node get_context(int k) const {
    return k < window_node_count_ ? walk_.nodes[window_begin_ + k]
                                  : negatives_[k - window_node_count_];
  }
  GRAPHEMB_INLINE int get_first_new_context() const {
    return position_ == 0 ? 0
                          : min(window_node_count_, position_ + get_lookahead() - window_begin_);
  }

  GRAPHEMB_INLINE float get_pair_weight(int i) const {
    return (1 - side_) * compute_side_weight(position_ + i) +
           (1 + side_) * compute_side_weight(walk_.length - 1 - position_ - i);
  }
  GRAPHEMB_INLINE float get_new_pair_weight(int i) const { return get_pair_weight(i); }
  GRAPHEMB_INLINE float get_negative_decay() const {
    return kDecayedNegatives / samples_.negative_ratio;
  }
  GRAPHEMB_INLINE float get_decay_weight(int i) const {
    return get_pair_weight(i) * (1 + kDecayedNegatives);
  }

  GRAPHEMB_INLINE EntryWeights get_weights(int i, int k) const {
    const int offset = window_begin_ + k - position_ - i;
    const int distance = max(offset, -offset);
    const int side_factor = (offset > 0) * (1 + side_) + (offset < 0) * (1 - side_);
    const int coverage = max(samples_.window + 1 - distance, 0) * side_factor;
    const int is_window_node = k < window_node_count_;
    return {(coverage * is_window_node) * (1.0f / samples_.window),
            (1 - is_window_node) *
                (get_pair_weight(i) * (samples_.negative_ratio / samples_.pool_size))};
  }

 private:
  GRAPHEMB_INLINE void set_position(int position) {
    position_ = position;
    center_count =
        min(kMaxCenters, min(walk_.length - position, samples_.span - position % samples_.span));
    window_begin_ = side_ > 0 ? position + 1 : max(0, position - samples_.window);
    window_node_count_ =
        min(walk_.length, position + center_count + get_lookahead()) - window_begin_;
    context_count = window_node_count_ + samples_.pool_size;
    const int64_t pool_index = first_pool_ + position / samples_.span;
    negatives_ =
        samples_.negatives +
        (pool_index < samples_.pool_count ? pool_index : pool_index % samples_.pool_count) *
            samples_.pool_size;
  }

  // The offset from the tile's last center to its last window node.
  GRAPHEMB_INLINE int get_lookahead() const { return side_ < 0 ? -1 : samples_.window; }

  // The total weight of a center's pairs on a side that has `node_count` nodes.
  GRAPHEMB_INLINE float compute_side_weight(int node_count) const {
    const float radius = min(node_count, samples_.window);
    return radius * (2 * samples_.window + 1 - radius) * (0.5f / samples_.window);
  }

  Samples samples_;
  Walk walk_;
  int64_t first_pool_;
  const Node* negatives_;
  int side_, position_, window_begin_, window_node_count_;
};

// Skip-gram with hierarchical softmax. Centers: the inner nodes on the path from a walk node to the
// root of the Huffman tree. Contexts: the nodes in that walk node's window, which predict it.
template <int kMaxCenters>
class HierarchicalSoftmaxTile;

struct HierarchicalSoftmaxSamples {
  template <int kMaxCenters>
  using Tile = HierarchicalSoftmaxTile<kMaxCenters>;

  const Node* walks;            // [task_count, walk_width]
  const int32_t* window_radii;  // like `walks`: the radius minus 1; negative skips the node
  int walk_width;
  const int64_t* links;  // see huffman.h
  int64_t leaf_count, root;
};

template <int kMaxCenters>
class HierarchicalSoftmaxTile {
 public:
  using Samples = HierarchicalSoftmaxSamples;

  static constexpr bool kCentersRepeat = false;
  int center_count, context_count;

  GRAPHEMB_INLINE HierarchicalSoftmaxTile(const Samples& samples, int64_t task)
      : samples_(samples),
        walk_(samples.walks, task, samples.walk_width),
        window_radii_(samples.window_radii + task * samples.walk_width),
        position_(-1),
        current_node_(get_root()) {
    advance();
  }

  GRAPHEMB_INLINE bool is_done() const { return position_ >= walk_.length || walk_.length < 2; }

  GRAPHEMB_INLINE void advance() {
    is_first_tile_ = current_node_ == get_root();
    while (current_node_ == get_root()) {
      if (++position_ >= walk_.length) return;
      const Node leaf = walk_.nodes[position_];
      if (leaf >= 0 && leaf < get_root() && window_radii_[position_] >= 0) current_node_ = leaf;
    }
    const int radius = 1 + min(window_radii_[position_], walk_.length);
    window_begin_ = max(0, position_ - radius);
    context_count = min(walk_.length - 1, position_ + radius) - window_begin_;
    center_count = 0, code_bits_ = 0;
    // A fixed trip count keeps `inner_nodes_` in registers on the device.
    GRAPHEMB_UNROLL_ON_DEVICE
    for (int i = 0; i < kMaxCenters; ++i) {
      if (current_node_ == get_root()) continue;
      const int64_t link = samples_.links[current_node_];
      inner_nodes_[i] = static_cast<Node>(link >> 1);
      code_bits_ |= static_cast<int>(link & 1) << i;
      // Parents have larger indices than their children, so a corrupt tree also reaches the root.
      current_node_ = min(max(samples_.leaf_count + (link >> 1), current_node_ + 1), get_root());
      center_count = i + 1;
    }
  }

  GRAPHEMB_INLINE Node get_center(int i) const {
#ifdef __CUDA_ARCH__
    Node inner_node = inner_nodes_[0];
    // Uses masks, because dynamic indexing would move the array to local memory.
    GRAPHEMB_UNROLL_ON_DEVICE
    for (int j = 1; j < kMaxCenters; ++j) {
      inner_node ^= (inner_node ^ inner_nodes_[j]) & -static_cast<Node>(j == i);
    }
    return inner_node;
#else
    return inner_nodes_[min(i, kMaxCenters - 1)];
#endif
  }
  GRAPHEMB_INLINE Node get_context(int k) const {
    return walk_.nodes[window_begin_ + k + (window_begin_ + k >= position_)];
  }
  GRAPHEMB_INLINE int get_first_new_context() const { return is_first_tile_ ? 0 : context_count; }

  GRAPHEMB_INLINE float get_pair_weight(int) const { return context_count; }
  // The loss is averaged over pairs, each of which appears on every level of its path.
  GRAPHEMB_INLINE float get_new_pair_weight(int i) const {
    return is_first_tile_ && i == 0 ? context_count : 0;
  }
  GRAPHEMB_INLINE float get_negative_decay() const { return 1; }
  GRAPHEMB_INLINE float get_decay_weight(int) const { return context_count; }

  GRAPHEMB_INLINE EntryWeights get_weights(int i, int) const {
    const float code_bit = (code_bits_ >> i) & 1;
    return {code_bit, 1 - code_bit};
  }

 private:
  GRAPHEMB_INLINE int64_t get_root() const { return samples_.root; }

  Samples samples_;
  Walk walk_;
  const int32_t* window_radii_;
  int position_, window_begin_, code_bits_;
  int64_t current_node_;
  bool is_first_tile_;
  Node inner_nodes_[kMaxCenters] = {};
};

// LINE. Centers: the sources of a few edges. Contexts: their targets, then their shared negatives.
template <int kMaxCenters>
class EdgeTile;

struct EdgeSamples {
  template <int kMaxCenters>
  using Tile = EdgeTile<kMaxCenters>;

  const Node* sources;    // [count]
  const Node* targets;    // [count]
  const Node* negatives;  // [ceil(count / kEdgesPerPool), pool_size]
  int64_t count;
  int pool_size;
  float negative_ratio;

  static constexpr int kEdgesPerPool = kCpuTileRows;
  static constexpr int64_t kEdgesPerTask = 32 * kEdgesPerPool;
};

template <int kMaxCenters>
class EdgeTile {
 public:
  using Samples = EdgeSamples;

  static constexpr bool kCentersRepeat = false;
  int center_count, context_count;

  GRAPHEMB_INLINE EdgeTile(const Samples& samples, int64_t task)
      : samples_(samples), end_(min(samples.count, (task + 1) * kEdgesPerTask)) {
    set_position(task * kEdgesPerTask);
  }

  GRAPHEMB_INLINE bool is_done() const { return edge_ >= end_; }
  GRAPHEMB_INLINE void advance() { set_position(edge_ + center_count); }

  GRAPHEMB_INLINE Node get_center(int i) const { return samples_.sources[edge_ + i]; }
  GRAPHEMB_INLINE Node get_context(int k) const {
    return k < center_count ? samples_.targets[edge_ + k] : negatives_[k - center_count];
  }
  GRAPHEMB_INLINE int get_first_new_context() const { return 0; }

  GRAPHEMB_INLINE float get_pair_weight(int) const { return 1; }
  GRAPHEMB_INLINE float get_new_pair_weight(int) const { return 1; }
  GRAPHEMB_INLINE float get_negative_decay() const {
    return kDecayedNegatives / samples_.negative_ratio;
  }
  GRAPHEMB_INLINE float get_decay_weight(int) const { return 1 + kDecayedNegatives; }

  GRAPHEMB_INLINE EntryWeights get_weights(int i, int k) const {
    const int is_target = i == k, is_negative = is_in_edge_pool(i, k - center_count);
    return {static_cast<float>(is_target),
            is_negative * (samples_.negative_ratio / samples_.pool_size)};
  }

 private:
  static constexpr int kEdgesPerPool = Samples::kEdgesPerPool,
                       kPoolCount = kMaxCenters / kEdgesPerPool;
  static constexpr int64_t kEdgesPerTask = Samples::kEdgesPerTask;

  GRAPHEMB_INLINE bool is_in_edge_pool(int i, int negative) const {
    if constexpr (kPoolCount == 1) return negative >= 0;
    return is_in_range(negative - i / kEdgesPerPool * samples_.pool_size, samples_.pool_size);
  }

  GRAPHEMB_INLINE void set_position(int64_t edge) {
    edge_ = edge;
    center_count = static_cast<int>(min<int64_t>(kPoolCount * kEdgesPerPool, end_ - edge));
    context_count = center_count + ceil_div(center_count, +kEdgesPerPool) * samples_.pool_size;
    negatives_ = samples_.negatives + edge / kEdgesPerPool * samples_.pool_size;
  }

  Samples samples_;
  int64_t end_, edge_;
  const Node* negatives_;
};

}  // namespace graphemb
