// Runs the CPU kernels on fixed inputs without Python, so that an emulator can. It prints a line of
// integers for each kind of walk, and a line of floats for each update and product.
#include <algorithm>
#include <cstdio>
#include <vector>

#include "core/huffman.h"
#include "cpu/dense.cpp"
#include "cpu/gradient.cpp"
#include "cpu/product.cpp"
#include "cpu/train.cpp"
#include "cpu/walks.cpp"

using namespace graphemb;
using Kernels = cpu::Kernels<Simd::GRAPHEMB_SIMD>;

// The extension defines this in cpu/backend.cpp.
cpu::RecordedStep& cpu::StepLog::append() {
  steps_.emplace_back(), begin_ = steps_.data();
  return steps_[size_++];
}

constexpr int kNodeCount = 90, kLength = 30, kDim = 37;

template <typename T>
void print_values(const char* label, const std::vector<T>& values) {
  std::printf("%s", label);
  for (double value : values) std::printf(" %.9g", value);
  std::puts("");
}

std::vector<float> draw_uniform(int64_t count, uint64_t seed) {
  std::vector<float> values(count);
  const FillUniform fill{count, 0.5f, {seed, 0}, values.data()};
  for (int64_t i = 0; i < count; ++i) fill(i);
  return values;
}

template <typename Policy>
std::vector<Node> draw_walks(const char* label, const Graph& graph, const Policy& policy) {
  std::vector<Node> starts(kNodeCount), walks(kNodeCount * kLength);
  for (int i = 0; i < kNodeCount; ++i) starts[i] = i;
  const WalkJob<Policy, Node> job{graph,      policy,  7,           starts.data(),
                                  kNodeCount, kLength, walks.data()};
  Kernels::draw_walks(job, 0, kNodeCount);
  print_values(label, walks);
  return walks;
}

template <typename Samples>
void run_tiles(const char* label, const Samples& samples, int64_t task_count) {
  std::vector<float> center = draw_uniform(kNodeCount * kDim, 1),
                     context = draw_uniform(kNodeCount * kDim, 2);
  std::vector<float> losses(2 * task_count);
  const Table center_table{center.data(), kNodeCount, nullptr, nullptr, 0},
      context_table{context.data(), kNodeCount, nullptr, nullptr, 0};
  const TrainJob<Samples> job{Pass::kUpdate, samples, task_count,   center_table,
                              context_table, kDim,    0.01f,        0.005f,
                              0.002f,        0,       losses.data()};
  TrainJob<Samples> measure_job = job;
  measure_job.pass = Pass::kLoss;
  Kernels::measure_loss(measure_job, 0, task_count);
  for (float& sum : losses) sum /= 1000;
  std::vector<float> gradient(center.size()), discarded_row(kDim);
  const float scale = 0.01f;
  measure_job.pass = Pass::kGradient, measure_job.gradient_scale = &scale;
  measure_job.center.gradient = measure_job.context.gradient = gradient.data();
  cpu::StepLog log;
  Kernels::record_steps(measure_job, 0, task_count, discarded_row.data(), log);
  Kernels::add_gradient(log, 0, kDim);
  gradient.insert(gradient.end(), losses.begin(), losses.end());
  print_values(label, gradient);
  cpu::ThreadLocalRows center_rows(center_table, kDim), context_rows(context_table, kDim);
  Kernels::run_sgd(job, center_rows, context_rows, 0, task_count);
  print_values(label, center), print_values(label, context);
}

int main() {
  std::vector<Offset> offsets{0};
  std::vector<Node> targets;
  std::vector<float> weights;
  Random random(0, 0);
  for (int source = 0; source < kNodeCount; ++source) {
    for (int target = 0; target < kNodeCount; ++target) {
      if (random.next() % 8) continue;
      targets.push_back(target), weights.push_back(1 + random.next() % 1000 / 7.0f);
    }
    offsets.push_back(targets.size());
  }
  const int64_t arc_count = targets.size();
  std::vector<AliasSlot> alias(arc_count);
  std::vector<double> strength(kNodeCount);
  std::vector<Bucket> buckets(count_buckets(kNodeCount, arc_count),
                              {{-1, -1, -1, -1, -1, -1, -1, -1}});
  const Graph graph{kNodeCount,     true,         offsets.data(),  targets.data(),
                    weights.data(), alias.data(), strength.data(), buckets.data()};
  for (Node node = 0; node < kNodeCount; ++node) {
    build_row_alias(graph, node, alias.data(), strength.data());
    build_neighbor_set(graph, node, buckets.data());
  }

  const std::vector<Node> walks = draw_walks("walks", graph, UniformSteps{});
  draw_walks("walks", graph, BiasedSteps<true>(0.25, 4));
  draw_walks("walks", graph, BiasedSteps<false>(900, 700));
  const TypedSteps::Transition self_transition{0, 0};
  const std::vector<int32_t> states(kNodeCount, 0), window_radii(walks.size(), 3);
  draw_walks("walks", graph, TypedSteps{kNodeCount, 1, 1, &self_transition, states.data()});

  const Node* const ids = walks.data();
  run_tiles<NegativeSamplingSamples>("floats", {ids, ids + 500, 20, 2, kLength, 5, 18, 13, 5, 1},
                                     10);
  run_tiles<EdgeSamples>("floats", {ids, ids + 1, ids + 900, 300, 6, 5}, 2);
  std::vector<double> counts(strength), inner_counts(kNodeCount - 1);
  std::vector<int64_t> order(kNodeCount), links(2 * kNodeCount - 2);
  for (int i = 0; i < kNodeCount; ++i) order[i] = i;
  std::sort(counts.begin(), counts.end());
  BuildHuffmanTree{kNodeCount, order.data(), counts.data(), inner_counts.data(), links.data()}(0);
  run_tiles<HierarchicalSoftmaxSamples>(
      "floats", {ids, window_radii.data(), kLength, links.data(), kNodeCount, 2 * kNodeCount - 2},
      10);

  const std::vector<float> dense = draw_uniform(kNodeCount * kDim, 3);
  std::vector<float> out(dense.size());
  Kernels::multiply_sparse(SparseProductJob<float>{kNodeCount,
                                                   arc_count,
                                                   kNodeCount,
                                                   kDim,
                                                   offsets.data(),
                                                   targets.data(),
                                                   weights.data(),
                                                   dense.data(),
                                                   0.01f,
                                                   nullptr,
                                                   {2, dense.data()},
                                                   {},
                                                   out.data(),
                                                   nullptr},
                           0, kNodeCount);
  print_values("floats", out);

  const cpu::StridedMatrix tall{dense.data(), kDim, 1}, wide{dense.data(), 1, kDim};
  out.resize(kDim * kDim);
  Kernels::multiply_dense({wide, tall, kDim, kNodeCount, kDim, 1, out.data()}, 0);
  print_values("floats", out);
}
