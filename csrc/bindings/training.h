// Operators for training: SGD, the loss and its gradient for each objective, and sparse Adam.
#pragma once

#include "bindings/dispatch.h"

namespace graphemb::bindings {

// The schema's names for the arguments of one table.
struct TableNames {
  const char *weight, *max_rate, *hot_slots, *used_rows, *gradient;
};

constexpr TableNames kCenterNames{"center", "center_max_rate", "center_hot_slots",
                                  "center_used_rows", "center_gradient"};
constexpr TableNames kContextNames{"context", "context_max_rate", "context_hot_slots",
                                   "context_used_rows", "context_gradient"};

inline Table make_table(const TableNames& names, const FloatTensor& weight, int64_t dim,
                        const FloatTensor& max_rate) {
  const int64_t row_count = weight.get_size(names.weight, 0, 2);
  require(row_count > 0 && dim > 0, "`", names.weight, "` must not be empty, got shape [",
          row_count, ", ", dim, "]");
  return {weight.get_shaped_data(names.weight, {row_count, dim}), row_count,
          max_rate.get_optional_data(names.max_rate, {row_count}), nullptr, 0};
}

// `packed` is [2, word_count + 1]: RowSet::bits, then RowSet::ranks.
inline RowSet make_row_set(const char* name, const IntTensor& packed, int64_t word_count) {
  int32_t* const values = packed.get_shaped_data(name, {2, word_count + 1});
  return {reinterpret_cast<uint32_t*>(values), values + word_count + 1, word_count};
}

// The arguments of SGD that do not depend on the objective.
struct SgdArguments {
  FloatTensor center, context, center_max_rate, context_max_rate;
  IntTensor center_hot_slots, context_hot_slots;
  float first_rate, last_rate, weight_decay, score_offset;
  FloatTensor losses;

  template <typename Samples>
  void run_pass(const Samples& samples, int64_t task_count, const Launch& launch) const {
    const int64_t dim = center.get_size("center", 1, 2);
    const auto make_sgd_table = [&](const TableNames& names, const FloatTensor& weight,
                                    const FloatTensor& max_rate, const IntTensor& hot_slots) {
      Table table = make_table(names, weight, dim, max_rate);
      table.hot_slots = hot_slots.get_optional_data(names.hot_slots, {table.row_count});
      table.hot_row_count = hot_slots.is_present ? min<int64_t>(table.row_count, kMaxHotRows) : 0;
      return table;
    };
    run_job(
        TrainJob<Samples>{
            Pass::kUpdate, samples, task_count,
            make_sgd_table(kCenterNames, center, center_max_rate, center_hot_slots),
            make_sgd_table(kContextNames, context, context_max_rate, context_hot_slots), dim,
            first_rate, last_rate, weight_decay, score_offset,
            losses.get_shaped_data("losses", {ceil_div(task_count, kLossInterval), 2})},
        launch);
  }
};

// The same for the loss pass or, if `gradient_scale` is present, for the gradient pass.
struct LossArguments {
  FloatTensor center, context, center_max_rate, context_max_rate;
  IntTensor center_used_rows, context_used_rows;
  FloatTensor center_gradient, context_gradient, gradient_scale;
  float weight_decay, score_offset;
  FloatTensor losses;

  template <typename Samples>
  void run_pass(const Samples& samples, int64_t task_count, const Launch& launch) const {
    const int64_t dim = center.get_size("center", 1, 2);
    const auto make_loss_table = [&](const TableNames& names, const FloatTensor& weight,
                                     const FloatTensor& max_rate, const IntTensor& used_rows,
                                     const FloatTensor& gradient) {
      Table table = make_table(names, weight, dim, max_rate);
      if (used_rows.is_present) {
        const int64_t word_count = RowSet::count_words(table.row_count);
        table.used_rows = make_row_set(names.used_rows, used_rows, word_count);
      }
      if (gradient.is_present) {
        table.used_rows.capacity =
            used_rows.is_present ? gradient.get_size(names.gradient, 0, 2) : table.row_count;
        table.gradient = gradient.get_shaped_data(names.gradient, {table.used_rows.capacity, dim});
      }
      return table;
    };
    const Table center_table =
        make_loss_table(kCenterNames, center, center_max_rate, center_used_rows, center_gradient);
    const Table context_table = make_loss_table(kContextNames, context, context_max_rate,
                                                context_used_rows, context_gradient);
    const Pass pass = gradient_scale.is_present ? Pass::kGradient : Pass::kLoss;
    run_job(
        TrainJob<Samples>{
            pass, samples, task_count, center_table, context_table, dim, 1, 1, weight_decay,
            score_offset,
            pass == Pass::kLoss ? losses.get_shaped_data("losses", {task_count, 2}) : nullptr,
            gradient_scale.get_optional_data("gradient_scale", {})},
        launch);
  }
};

template <typename Arguments>
void run_negative_sampling(const Launch& launch, const Arguments& arguments, IntTensor walks,
                           IntTensor negatives, int64_t window, int64_t span, float negative_ratio,
                           int side) {
  const int64_t walk_count = walks.get_size("walks", 0, 2);
  const int walk_width = validate_extent("walks.shape[1]", walks.get_size("walks", 1, 2));
  const int pools_per_walk =
      validate_extent("negatives.shape[1]", negatives.get_size("negatives", 1, 3));
  const int pool_size =
      validate_extent("negatives.shape[2]", negatives.get_size("negatives", 2, 3));
  require(side >= -1 && side <= 1, "`side` must be -1, 0 or 1, got ", side);
  const NegativeSamplingSamples samples{
      walks.get_data("walks"),
      negatives.get_shaped_data("negatives", {walk_count, pools_per_walk, pool_size}),
      walk_count * pools_per_walk,
      pools_per_walk,
      walk_width,
      validate_extent("window", window),
      validate_extent("span", span),
      pool_size,
      negative_ratio,
      side};
  arguments.run_pass(samples, walk_count, launch);
}

template <typename Arguments>
void run_hierarchical_softmax(const Launch& launch, const Arguments& arguments, IntTensor walks,
                              IntTensor window_radii, LongTensor links) {
  const int64_t walk_count = walks.get_size("walks", 0, 2);
  const int walk_width = validate_extent("walks.shape[1]", walks.get_size("walks", 1, 2));
  const int64_t leaf_count = arguments.context.get_size("context", 0, 2);
  const int64_t root = links.get_size("links", 0, 1);
  const HierarchicalSoftmaxSamples samples{
      walks.get_data("walks"),
      window_radii.get_shaped_data("window_radii", {walk_count, walk_width}),
      walk_width,
      links.get_data("links"),
      leaf_count,
      root};
  arguments.run_pass(samples, walk_count, launch);
}

template <typename Arguments>
void run_edges(const Launch& launch, const Arguments& arguments, IntTensor sources,
               IntTensor targets, IntTensor negatives, float negative_ratio) {
  const int64_t edge_count = sources.get_size("sources", 0, 1);
  const int64_t pool_count = ceil_div<int64_t>(edge_count, EdgeSamples::kEdgesPerPool);
  const int pool_size =
      validate_extent("negatives.shape[1]", negatives.get_size("negatives", 1, 2));
  const EdgeSamples samples{sources.get_data("sources"),
                            targets.get_shaped_data("targets", {edge_count}),
                            negatives.get_shaped_data("negatives", {pool_count, pool_size}),
                            edge_count,
                            pool_size,
                            negative_ratio};
  arguments.run_pass(samples, ceil_div(edge_count, EdgeSamples::kEdgesPerTask), launch);
}

inline void list_rows(const Launch& launch, IntTensor used_rows, LongTensor rows) {
  const int64_t word_count = used_rows.get_size("used_rows", 1, 2) - 1;
  const RowSet row_set = make_row_set("used_rows", used_rows, word_count);
  run_job(ListRows{rows.numel(), row_set, rows.get_data("rows")}, launch);
}

inline void step_sparse_adam(const Launch& launch, FloatTensor weight, FloatTensor mean,
                             FloatTensor mean_square, LongTensor indices, FloatTensor gradient,
                             FloatTensor step, FloatTensor rate_tensor, float rate, double beta1,
                             double beta2, float epsilon, IntTensor representatives,
                             FloatTensor sums) {
  const int64_t row_count = weight.get_size("weight", 0, 2), dim = weight.get_size("weight", 1, 2);
  const int64_t entry_count = indices.get_size("indices", 0, 1);
  require(entry_count <= INT32_MAX, "`gradient` must have at most 2^31 - 1 rows, got ",
          entry_count);
  if (dim == 0) return;
  run_job(
      AdamJob{entry_count, row_count, dim, indices.get_data("indices"),
              gradient.get_shaped_data("gradient", {entry_count, dim}), weight.get_data("weight"),
              mean.get_shaped_data("mean", {row_count, dim}),
              mean_square.get_shaped_data("mean_square", {row_count, dim}),
              step.get_shaped_data("step", {}), rate_tensor.get_optional_data("rate_tensor", {}),
              rate, DecayRate(beta1), DecayRate(beta2), epsilon,
              launch.is_cuda ? representatives.get_shaped_data("representatives", {row_count})
                             : nullptr,
              launch.is_cuda ? sums.get_shaped_data("sums", {entry_count, dim}) : nullptr},
      launch);
}

template <typename Arguments>
void bind_objectives(py::module_& module, const std::string& prefix) {
  module.def((prefix + "negative_sampling").c_str(), &run_negative_sampling<Arguments>,
             kReleaseGil);
  module.def((prefix + "hierarchical_softmax").c_str(), &run_hierarchical_softmax<Arguments>,
             kReleaseGil);
  module.def((prefix + "edges").c_str(), &run_edges<Arguments>, kReleaseGil);
}

inline void bind_training(py::module_& module) {
  py::class_<SgdArguments>(module, "SgdArguments", py::module_local())
      .def(py::init<FloatTensor, FloatTensor, FloatTensor, FloatTensor, IntTensor, IntTensor, float,
                    float, float, float, FloatTensor>());
  py::class_<LossArguments>(module, "LossArguments", py::module_local())
      .def(py::init<FloatTensor, FloatTensor, FloatTensor, FloatTensor, IntTensor, IntTensor,
                    FloatTensor, FloatTensor, FloatTensor, float, float, FloatTensor>());
  bind_objectives<SgdArguments>(module, "train_");
  bind_objectives<LossArguments>(module, "differentiate_");
  module.def("list_rows", &list_rows, kReleaseGil);
  module.def("step_sparse_adam", &step_sparse_adam, kReleaseGil);
  module.attr("TILE_ROWS") = kCpuTileRows;
  module.attr("CUDA_TILE_ROWS") = kCudaTileRows;
  module.attr("MAX_HOT_ROWS") = kMaxHotRows;
  module.attr("DECAYED_NEGATIVES") = kDecayedNegatives;
  module.attr("EDGES_PER_TASK") = EdgeSamples::kEdgesPerTask;
  module.attr("LOSS_INTERVAL") = kLossInterval;
}

}  // namespace graphemb::bindings
