// The step policy of node2vec: exact rejection sampling over the first-order alias tables.
//
// After a step from t to v, a trial proposes x in proportion to W[v,x] and accepts it with
// probability a(x) / max(1, 1/q). If 1/p exceeds that envelope, the excess is a separate outcome
// that is always accepted. After degree + kExtraTrials rejections, the step is drawn by an exact
// scan, so its time is O(degree) for any p and q.
#pragma once

#include "core/walk.h"

namespace graphemb {

inline bool has_excess(double p, double q) { return 1 / p / max(1.0, 1 / q) > 1; }

// `kHasExcess` must be has_excess(p, q).
template <bool kHasExcess>
class BiasedSteps {
 public:
  static constexpr bool kUsesRejection = true;

  struct Walker {
    Random random;
    Node previous, current;
    Row previous_row, row;
    int32_t rejection_count;
    double return_weight;  // W[current, previous] times the excess
    // The trial in progress.
    Offset arc;
    uint32_t alias_bits, accept_bits;
    bool takes_excess;
    Node candidate;
    const Bucket* home_bucket;

    GRAPHEMB_INLINE BucketRange get_previous_buckets() const { return {previous, previous_row}; }
  };

  BiasedSteps(double p, double q) {
    const double envelope = max(1.0, 1 / q);
    return_bias_ = 1 / p / envelope;
    neighbor_bias_ = 1 / envelope;
    outward_bias_ = 1 / q / envelope;
    return_threshold_ = to_threshold(return_bias_);
    neighbor_threshold_ = to_threshold(neighbor_bias_);
    outward_threshold_ = to_threshold(outward_bias_);
  }

  GRAPHEMB_INLINE void start_walker(const Graph& graph, Walker& walker, Node previous,
                                    Node current) const {
    walker.previous = previous, walker.current = current;
    walker.previous_row = graph.get_row(previous), walker.rejection_count = 0;
  }

  GRAPHEMB_INLINE bool propose_arc(const Graph& graph, Walker& walker) const {
    walker.row = graph.get_row(walker.current);
    if (walker.row.degree == 0) return false;
    const IndexSample sample = sample_index(walker.random.next(), walker.row.degree);
    walker.arc = walker.row.begin + sample.index;
    walker.alias_bits = walker.accept_bits = sample.uniform_bits;
    if (graph.alias || kHasExcess) {
      const uint64_t bits = walker.random.next();
      walker.accept_bits = static_cast<uint32_t>(bits);
      if (kHasExcess) walker.takes_excess = draw_excess(graph, walker, bits >> 32);
    }
    return true;
  }

  GRAPHEMB_INLINE const void* read_candidate(const Graph& graph, Walker& walker) const {
    const Node proposed = graph.get_neighbor(walker.arc, walker.alias_bits);
    walker.candidate = kHasExcess && walker.takes_excess ? walker.previous : proposed;
#ifndef __CUDA_ARCH__
    __builtin_prefetch(graph.offsets + walker.candidate);
    // A trial that needs no lookup reads this bucket, which is cheaper than a mispredicted branch.
    static constexpr Bucket kEmptyBucket = {{-1, -1, -1, -1, -1, -1, -1, -1}};
    const Bucket* const bucket_options[] = {
        &kEmptyBucket,
        graph.buckets + walker.get_previous_buckets().get_home_bucket(walker.candidate)};
    walker.home_bucket = bucket_options[needs_lookup(walker)];
#endif
    return walker.home_bucket;
  }

  GRAPHEMB_INLINE bool finish_trial(const Graph& graph, Walker& walker) const {
    const uint64_t forward_threshold =
        is_common_neighbor(graph, walker) ? neighbor_threshold_ : outward_threshold_;
    bool is_accepted =
        walker.accept_bits <
        (walker.candidate == walker.previous ? return_threshold_ : forward_threshold);
    if (walker.rejection_count - kExtraTrials > walker.row.degree) {
      walker.candidate = draw_by_scan(graph, walker), is_accepted = true;
    }
    // Uses masks, because a branch here would be mispredicted about half the time.
    const int32_t accept_mask = -static_cast<int32_t>(is_accepted);
    walker.previous ^= (walker.previous ^ walker.current) & accept_mask;
    walker.current ^= (walker.current ^ walker.candidate) & accept_mask;
    walker.previous_row.begin ^= (walker.previous_row.begin ^ walker.row.begin) & accept_mask;
    walker.previous_row.degree ^= (walker.previous_row.degree ^ walker.row.degree) & accept_mask;
    walker.rejection_count = (walker.rejection_count + 1) & ~accept_mask;
    return is_accepted;
  }

 private:
  static constexpr int32_t kExtraTrials = 24;

  static uint64_t to_threshold(double probability) {
    return static_cast<uint64_t>(min(probability, 1.0) * 0x1p32);
  }

  // Whether acceptance depends on the existence of the arc previous -> candidate.
  GRAPHEMB_INLINE bool needs_lookup(const Walker& walker) const {
    return (walker.accept_bits < neighbor_threshold_) != (walker.accept_bits < outward_threshold_);
  }

  GRAPHEMB_INLINE bool is_common_neighbor(const Graph& graph, const Walker& walker) const {
#ifdef __CUDA_ARCH__
    if (!needs_lookup(walker)) return false;
#else
    if (__builtin_expect(!is_full(*walker.home_bucket), 1)) {
      return contains_key(*walker.home_bucket, walker.candidate);
    }
#endif
    return graph.has_arc(walker.get_previous_buckets(), walker.candidate);
  }

  GRAPHEMB_INLINE bool draw_excess(const Graph& graph, Walker& walker,
                                   uint32_t uniform_bits) const {
    if (!graph.weights && !graph.directed) {
      walker.return_weight = return_bias_ - 1;
    } else if (walker.rejection_count == 0) {
      walker.return_weight = (return_bias_ - 1) * graph.find_weight(walker.row, walker.previous);
    }
    const double total_weight = graph.weights ? graph.strength[walker.current] : walker.row.degree;
    return (uniform_bits + 0.5) * total_weight < (~uniform_bits + 0.5) * walker.return_weight;
  }

  GRAPHEMB_INLINE double get_biased_weight(const Graph& graph, const Walker& walker,
                                           Offset arc) const {
    const Node target = graph.targets[arc];
    const bool is_common =
        neighbor_bias_ != outward_bias_ && graph.has_arc(walker.get_previous_buckets(), target);
    return multiply_unfused(graph.get_weight(arc), target == walker.previous ? return_bias_
                                                   : is_common               ? neighbor_bias_
                                                                             : outward_bias_);
  }

  GRAPHEMB_INLINE Node draw_by_scan(const Graph& graph, Walker& walker) const {
    const Offset last_arc = walker.row.begin + walker.row.degree - 1;
    double total_weight = 0;
    for (Offset arc = walker.row.begin; arc <= last_arc; ++arc) {
      total_weight += get_biased_weight(graph, walker, arc);
    }
    double remaining_weight =
        multiply_unfused(to_unit_interval(walker.random.next()), total_weight);
    Offset arc = walker.row.begin;
    while (arc < last_arc && (remaining_weight -= get_biased_weight(graph, walker, arc)) >= 0)
      ++arc;
    return graph.targets[arc];
  }

  // Relative to the envelope: for a return, a common neighbor and an outward step.
  double return_bias_, neighbor_bias_, outward_bias_;
  // The same biases, as thresholds for a uniform 32-bit value.
  uint64_t return_threshold_, neighbor_threshold_, outward_threshold_;
};

}  // namespace graphemb
