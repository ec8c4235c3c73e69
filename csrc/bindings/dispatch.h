// What all operators share: the launch parameters, and the dispatch of a job to its backend.
#pragma once

#include "backend.h"
#include "bindings/tensor.h"

namespace graphemb::bindings {

namespace py = pybind11;

constexpr py::call_guard<py::gil_scoped_release> kReleaseGil{};

// The limit on lengths, windows and pool sizes, which keeps their sums within an int.
constexpr int64_t kMaxExtent = 1 << 24;

inline int validate_extent(const char* name, int64_t value) {
  require(value > 0 && value <= kMaxExtent, "`", name, "` must be in [1, ", kMaxExtent, "], got ",
          value);
  return static_cast<int>(value);
}

template <typename Job>
void run_on_cuda([[maybe_unused]] const Job& job, [[maybe_unused]] const Launch& launch) {
#ifdef GRAPHEMB_CUDA_ARCHITECTURES
  require(launch.is_cuda, "this operator takes only CUDA tensors");
  cuda::run(job, launch);
#else
  throw std::runtime_error("this build of graphemb has no CUDA kernels");
#endif
}

template <typename Job>
void run_job(const Job& job, const Launch& launch) {
  launch.is_cuda ? run_on_cuda(job, launch) : cpu::run(job, launch);
}

inline Launch make_launch(bool is_cuda, int worker_count, Simd simd, int device, uintptr_t stream) {
  require(worker_count > 0, "`worker_count` must be positive, got ", worker_count);
  require(simd <= cpu::get_supported_simd().back(),
          "this processor does not support the instruction set `simd`");
  return {is_cuda, worker_count, simd, device, stream};
}

inline void bind_dispatch(py::module_& module) {
  py::enum_<Simd>(module, "Simd", py::module_local())
      .value("baseline", Simd::kBaseline)
      .value("avx2", Simd::kAvx2)
      .value("avx512", Simd::kAvx512);
  py::class_<Launch>(module, "Launch", py::module_local()).def(py::init(&make_launch));
  module.def("get_supported_simd", &cpu::get_supported_simd);
#ifdef GRAPHEMB_CUDA_ARCHITECTURES
  module.attr("CUDA_ARCHITECTURES") = GRAPHEMB_CUDA_ARCHITECTURES;
  module.def("get_cuda_unavailable_reason", &cuda::get_unavailable_reason);
  module.def("count_resident_warps", &cuda::count_resident_warps);
#else
  module.attr("CUDA_ARCHITECTURES") = "";
#endif
}

}  // namespace graphemb::bindings
