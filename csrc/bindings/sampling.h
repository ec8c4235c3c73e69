// Operators for sampling: alias tables, neighbors, permutations and walks.
#pragma once

#include "bindings/dispatch.h"

namespace graphemb::bindings {

inline Graph make_graph(LongTensor offsets, IntTensor targets, FloatTensor weights, IntTensor alias,
                        DoubleTensor strength, IntTensor buckets, bool directed) {
  const int64_t node_count = offsets.get_size("offsets", 0, 1) - 1;
  const int64_t arc_count = targets.get_size("targets", 0, 1);
  require(node_count > 0, "the graph has no nodes: `offsets` has length ", node_count + 1);
  const int64_t bucket_count = count_buckets(node_count, arc_count);
  return {node_count,
          directed,
          offsets.get_data("offsets"),
          targets.get_data("targets"),
          weights.get_optional_data("weights", {arc_count}),
          weights.is_present ? alias.get_shaped_data<AliasSlot>("alias", {arc_count, 2}) : nullptr,
          weights.is_present ? strength.get_shaped_data("strength", {node_count}) : nullptr,
          buckets.get_optional_data<Bucket>("buckets", {bucket_count, kBucketSlots})};
}

inline void build_neighbor_sets(const Launch& launch, const Graph& graph) {
  require(graph.buckets, "`buckets` must be a tensor, got None");
  run_job(BuildNeighborSets{graph.node_count, graph, const_cast<Bucket*>(graph.buckets)}, launch);
}

inline void build_row_aliases(const Launch& launch, const Graph& graph) {
  require(graph.strength, "`weights` must be a tensor, got None");
  run_job(BuildRowAliases{graph.node_count, graph, const_cast<AliasSlot*>(graph.alias),
                          const_cast<double*>(graph.strength)},
          launch);
}

inline void build_huffman_tree(const Launch& launch, DoubleTensor sorted_counts, LongTensor order,
                               DoubleTensor inner_counts, LongTensor links) {
  const int64_t leaf_count = sorted_counts.get_size("sorted_counts", 0, 1);
  run_job(BuildHuffmanTree{leaf_count, order.get_shaped_data("order", {leaf_count}),
                           sorted_counts.get_data("sorted_counts"),
                           inner_counts.get_shaped_data("inner_counts", {leaf_count - 1}),
                           links.get_shaped_data("links", {2 * leaf_count - 2})},
          launch);
}

inline void draw_from_alias(const Launch& launch, IntTensor slots, uint64_t seed, IntTensor draws) {
  const int64_t slot_count = slots.get_size("slots", 0, 2);
  require(slot_count > 0, "`slots` must not be empty");
  const AliasTable table{slots.get_shaped_data<AliasSlot>("slots", {slot_count, 2}), slot_count};
  run_job(DrawFromAlias{draws.numel(), table, {seed, 0}, draws.get_data("draws")}, launch);
}

inline void draw_neighbors(const Launch& launch, const Graph& graph, IntTensor sources,
                           uint64_t seed, IntTensor neighbors) {
  const int64_t count = sources.numel();
  const Random random(seed, 1);
  run_job(DrawNeighbors{count, graph, random, sources.get_data("sources"),
                        neighbors.get_shaped_data("neighbors", {count})},
          launch);
}

inline void shuffle_indices(const Launch& launch, int64_t begin, int64_t size, uint64_t seed,
                            IntTensor indices) {
  require(begin >= 0, "`begin` must not be negative, got ", begin);
  require(size > 0 && size <= INT32_MAX, "`size` must be in [1, 2^31 - 1], got ", size);
  run_job(Shuffle{indices.numel(), begin, size, seed, indices.get_data("indices")}, launch);
}

inline void fill_uniform(const Launch& launch, float bound, uint64_t seed, FloatTensor values) {
  run_job(FillUniform{values.numel(), bound, {seed, 0}, values.get_data("values")}, launch);
}

template <typename Policy, typename Id>
void draw_walks(const Launch& launch, const Graph& graph, const Policy& policy,
                const Tensor<Id>& starts, uint64_t seed, const Tensor<Id>& walks) {
  constexpr int kMinLength = Policy::kUsesRejection ? 2 : 1;
  const int64_t walk_count = starts.numel(), length = walks.get_size("walks", 1, 2);
  require(length >= kMinLength, "`walks.shape[1]` must be at least ", kMinLength, ", got ", length);
  run_job(WalkJob<Policy, Id>{graph, policy, seed, starts.get_data("starts"), walk_count, length,
                              walks.get_shaped_data("walks", {walk_count, length})},
          launch);
}

template <typename Id>
void draw_random_walks(const Launch& launch, const Graph& graph, Tensor<Id> starts, double p,
                       double q, uint64_t seed, Tensor<Id> walks) {
  require(p > 0 && q > 0, "`p` and `q` must be positive, got ", p, " and ", q);
  require(q == 1 || graph.buckets, "q=", q, " requires the neighbor sets, but `buckets` is None");
  const auto draw_with = [&](const auto& policy) {
    draw_walks(launch, graph, policy, starts, seed, walks);
  };
  if ((p == 1 && q == 1) || walks.get_size("walks", 1, 2) <= 2) return draw_with(UniformSteps{});
  has_excess(p, q) ? draw_with(BiasedSteps<true>(p, q)) : draw_with(BiasedSteps<false>(p, q));
}

template <typename Id>
void draw_typed_walks(const Launch& launch, const Graph& graph, Tensor<Id> starts,
                      int32_t type_count, IntTensor transitions, IntTensor initial_states,
                      uint64_t seed, Tensor<Id> walks) {
  require(type_count > 0, "`type_count` must be positive, got ", type_count);
  require(graph.node_count <= INT32_MAX,
          "the node count times `type_count` must be at most 2^31 - 1, got ", graph.node_count);
  const int32_t state_count =
      validate_extent("transitions.shape[0]", transitions.get_size("transitions", 0, 2));
  const TypedSteps policy{
      static_cast<int32_t>(graph.node_count / type_count), type_count, state_count,
      transitions.get_shaped_data<TypedSteps::Transition>("transitions", {state_count, 2}),
      initial_states.get_shaped_data("initial_states", {starts.numel()})};
  draw_walks(launch, graph, policy, starts, seed, walks);
}

inline void draw_anonymous_walks(const Launch& launch, const Graph& graph, IntTensor first_nodes,
                                 IntTensor range_sizes, int64_t walks_per_range,
                                 LongTensor completions, uint64_t seed, LongTensor ranks,
                                 LongTensor histogram) {
  constexpr int64_t kMaxWalks = (int64_t{1} << kCountBits) - 1;
  const int64_t range_count = range_sizes.get_size("range_sizes", 0, 1);
  const int64_t length = completions.get_size("completions", 0, 2);
  require(length > 0 && length <= kMaxPatternLength, "`completions.shape[0]` must be in [1, ",
          kMaxPatternLength, "], got ", length);
  require(walks_per_range > 0 && walks_per_range <= kMaxWalks, "`walks_per_range` must be in [1, ",
          kMaxWalks, "], got ", walks_per_range);
  const int64_t capacity = ranks.is_present ? 0 : histogram.get_size("histogram", 1, 2);
  const PatternRanking ranking{static_cast<int>(length),
                               completions.get_shaped_data("completions", {length, length + 1})};
  run_job(
      AnonymousWalkJob{graph, ranking, seed,
                       first_nodes.get_shaped_data("first_nodes", {range_count}),
                       range_sizes.get_data("range_sizes"), range_count, walks_per_range,
                       ranks.get_optional_data("ranks", {range_count, walks_per_range}),
                       histogram.get_optional_data("histogram", {range_count, capacity}), capacity},
      launch);
}

inline void bind_sampling(py::module_& module) {
  py::class_<Graph>(module, "Graph", py::module_local()).def(py::init(&make_graph));
  module.def("build_neighbor_sets", &build_neighbor_sets, kReleaseGil);
  module.def("build_row_aliases", &build_row_aliases, kReleaseGil);
  module.def("build_huffman_tree", &build_huffman_tree, kReleaseGil);
  module.def("draw_from_alias", &draw_from_alias, kReleaseGil);
  module.def("draw_neighbors", &draw_neighbors, kReleaseGil);
  module.def("fill_uniform", &fill_uniform, kReleaseGil);
  module.def("shuffle_indices", &shuffle_indices, kReleaseGil);
  module.def("draw_random_walks", &draw_random_walks<int32_t>, kReleaseGil);
  module.def("draw_random_walks", &draw_random_walks<int64_t>, kReleaseGil);
  module.def("draw_typed_walks", &draw_typed_walks<int32_t>, kReleaseGil);
  module.def("draw_typed_walks", &draw_typed_walks<int64_t>, kReleaseGil);
  module.def("draw_anonymous_walks", &draw_anonymous_walks, kReleaseGil);
  module.def("count_buckets", [](int64_t node_count, int64_t arc_count) {
    return count_buckets(node_count, arc_count);
  });
  module.attr("BUCKET_SLOTS") = kBucketSlots;
  module.attr("MAX_PATTERN_LENGTH") = kMaxPatternLength;
  module.attr("COUNT_BITS") = kCountBits;
}

}  // namespace graphemb::bindings
