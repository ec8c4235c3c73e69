// The backend interface: one overload of `run` for every job type.
#pragma once

#include <string>
#include <vector>

#include "core/adam.h"
#include "core/anonymous.h"
#include "core/biased_steps.h"
#include "core/color_refinement.h"
#include "core/components.h"
#include "core/huffman.h"
#include "core/maps.h"
#include "core/objectives.h"
#include "core/product.h"
#include "core/walk.h"
#include "cpu/dense_job.h"
#include "cuda/search_jobs.h"

#define GRAPHEMB_MAP_JOBS(X) \
  X(BuildNeighborSets)       \
  X(BuildRowAliases)         \
  X(UniteArcs)               \
  X(FindRoots)               \
  X(ListRows)                \
  X(BuildHuffmanTree)        \
  X(DrawFromAlias)           \
  X(DrawNeighbors) X(FillUniform) X(Shuffle) X(HashPairs) X(RefineColors) X(CountTriangles)
#define GRAPHEMB_POLICY_WALK_JOBS(X, Policy) X(WalkJob<Policy, int32_t>) X(WalkJob<Policy, int64_t>)
#define GRAPHEMB_WALK_JOBS(X)                \
  GRAPHEMB_POLICY_WALK_JOBS(X, UniformSteps) \
  GRAPHEMB_POLICY_WALK_JOBS(X, TypedSteps)   \
  GRAPHEMB_POLICY_WALK_JOBS(X, BiasedSteps<false>) GRAPHEMB_POLICY_WALK_JOBS(X, BiasedSteps<true>)
#define GRAPHEMB_TRAIN_JOBS(X)         \
  X(TrainJob<NegativeSamplingSamples>) \
  X(TrainJob<HierarchicalSoftmaxSamples>) X(TrainJob<EdgeSamples>)
#define GRAPHEMB_PRODUCT_JOBS(X) X(SparseProductJob<float>) X(SparseProductJob<BFloat16>)
#define GRAPHEMB_JOBS(X) \
  GRAPHEMB_MAP_JOBS(X)   \
  GRAPHEMB_WALK_JOBS(X)  \
  GRAPHEMB_TRAIN_JOBS(X) GRAPHEMB_PRODUCT_JOBS(X) X(AnonymousWalkJob) X(AdamJob)

namespace graphemb {

enum class Simd { kBaseline, kAvx2, kAvx512 };

constexpr int count_lanes(Simd simd) {
  return simd == Simd::kAvx512 ? 16 : simd == Simd::kAvx2 ? 8 : 4;
}

struct Launch {
  bool is_cuda;
  // On the CPU, the thread count. On CUDA, the maximum number of warps that train concurrently.
  int worker_count;
  Simd simd;
  int device;
  uintptr_t stream;
};

#define GRAPHEMB_DECLARE_RUN(...) void run(const __VA_ARGS__& job, const Launch& launch);

namespace cpu {
GRAPHEMB_JOBS(GRAPHEMB_DECLARE_RUN)
GRAPHEMB_DECLARE_RUN(DenseProductJob)
GRAPHEMB_DECLARE_RUN(SearchJob)
std::vector<Simd> get_supported_simd();
}  // namespace cpu

namespace cuda {
GRAPHEMB_JOBS(GRAPHEMB_DECLARE_RUN)
GRAPHEMB_DECLARE_RUN(GroupMaximaJob)
GRAPHEMB_DECLARE_RUN(GroupScoresJob)
// Returns why the kernels cannot run on `device`, or an empty string if they can.
std::string get_unavailable_reason(int device);
// Returns the number of warps of the training kernel that `device` runs concurrently.
int count_resident_warps(int device);
}  // namespace cuda

}  // namespace graphemb
