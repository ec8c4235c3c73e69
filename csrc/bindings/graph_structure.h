// Operators on a graph's structure: color refinement, triangles and connected components.
#pragma once

#include "bindings/dispatch.h"

namespace graphemb::bindings {

inline void hash_pairs(const Launch& launch, LongTensor first, LongTensor second,
                       LongTensor hashes) {
  const int64_t count = hashes.numel();
  run_job(HashPairs{count, first.get_shaped_data<uint64_t>("first", {count}),
                    second.get_shaped_data<uint64_t>("second", {count}),
                    hashes.get_data<uint64_t>("hashes")},
          launch);
}

inline void refine_colors(const Launch& launch, LongTensor offsets, IntTensor targets,
                          LongTensor edge_labels, LongTensor colors, LongTensor refined_colors) {
  const int64_t node_count = colors.get_size("colors", 0, 1);
  const int64_t arc_count = targets.get_size("targets", 0, 1);
  run_job(RefineColors{node_count, offsets.get_shaped_data("offsets", {node_count + 1}),
                       targets.get_data("targets"),
                       edge_labels.get_optional_data<uint64_t>("edge_labels", {arc_count}),
                       colors.get_data<uint64_t>("colors"),
                       refined_colors.get_shaped_data<uint64_t>("refined_colors", {node_count})},
          launch);
}

inline void count_triangles(const Launch& launch, LongTensor offsets, IntTensor targets,
                            LongTensor triangle_counts) {
  const int64_t node_count = triangle_counts.get_size("triangle_counts", 0, 1);
  run_job(CountTriangles{node_count, offsets.get_shaped_data("offsets", {node_count + 1}),
                         targets.get_data("targets"), triangle_counts.get_data("triangle_counts")},
          launch);
}

inline void label_components(const Launch& launch, LongTensor offsets, IntTensor targets,
                             IntTensor parents, IntTensor roots) {
  const int64_t node_count = roots.get_size("roots", 0, 1);
  const int64_t arc_count = targets.get_size("targets", 0, 1);
  if (node_count == 0) return;
  const UnionFindForest forest{parents.get_shaped_data("parents", {node_count})};
  run_job(UniteArcs{ceil_div(arc_count, UniteArcs::kArcsPerItem), node_count, arc_count,
                    offsets.get_shaped_data("offsets", {node_count + 1}),
                    targets.get_data("targets"), forest},
          launch);
  run_job(FindRoots{node_count, forest, roots.get_data("roots")}, launch);
}

inline void bind_graph_structure(py::module_& module) {
  module.def("hash_pairs", &hash_pairs, kReleaseGil);
  module.def("refine_colors", &refine_colors, kReleaseGil);
  module.def("count_triangles", &count_triangles, kReleaseGil);
  module.def("label_components", &label_components, kReleaseGil);
}

}  // namespace graphemb::bindings
