cmake_minimum_required(VERSION 3.18)
project(graphemb LANGUAGES CXX)

set(GRAPHEMB_CUDA_ARCHITECTURES "" CACHE STRING "As in CUDA_ARCHITECTURES; empty builds no CUDA")
option(GRAPHEMB_STRICT "Treat warnings and register spills as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)

# pyproject.toml holds pip to the same version. setup.py lowers it for a build in place.
set(GRAPHEMB_MIN_PYTHON 3.15 CACHE STRING "The oldest Python to build for")
find_package(Python ${GRAPHEMB_MIN_PYTHON} REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fopenmp-simd;-ffp-contract=off>")
if(GRAPHEMB_STRICT)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-Werror>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings;-Xptxas=-warn-spills,-warn-lmem-usage,-Werror>")
endif()

Python_add_library(_C MODULE csrc/bindings/module.cpp csrc/cpu/backend.cpp csrc/cpu/parallel.cpp)
target_include_directories(_C SYSTEM PRIVATE ${PYBIND11_INCLUDE_DIR})
target_link_libraries(_C PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# Training and products may use fused multiply-adds. Sampling must round as the GPU does.
set(fused_sources csrc/cpu/adam.cpp csrc/cpu/dense.cpp csrc/cpu/gradient.cpp csrc/cpu/product.cpp
                  csrc/cpu/train.cpp)
set_source_files_properties(${fused_sources} PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
function(add_kernels simd)
  add_library(kernels_${simd} OBJECT ${fused_sources} csrc/cpu/walks.cpp)
  target_compile_definitions(kernels_${simd} PRIVATE GRAPHEMB_SIMD=k${simd})
  target_compile_options(kernels_${simd} PRIVATE -fno-math-errno -fno-trapping-math ${ARGN})
  target_link_libraries(_C PRIVATE kernels_${simd})
endfunction()

add_kernels(Baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(Avx2 -mavx2 -mfma -mbmi2 -mprfchw)
  add_kernels(Avx512 -mavx2 -mfma -mbmi2 -mprfchw -mavx512f -mavx512dq -mavx512vl -mavx512bw)
endif()

if(GRAPHEMB_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES ${GRAPHEMB_CUDA_ARCHITECTURES})
  enable_language(CUDA)
  target_sources(_C PRIVATE csrc/cuda/adam.cu csrc/cuda/maps.cu csrc/cuda/product.cu
                             csrc/cuda/search.cu csrc/cuda/train.cu csrc/cuda/walks.cu)
  set_target_properties(_C PROPERTIES CUDA_ARCHITECTURES "${GRAPHEMB_CUDA_ARCHITECTURES}"
                                      CUDA_RUNTIME_LIBRARY Static)
  # Hides the static CUDA runtime, so that it and the runtime of torch cannot interpose each other.
  target_link_options(_C PRIVATE LINKER:--exclude-libs,ALL)
  string(REPLACE ";" " " architectures "${GRAPHEMB_CUDA_ARCHITECTURES}")
  set_source_files_properties(csrc/bindings/module.cpp PROPERTIES COMPILE_DEFINITIONS
                              "GRAPHEMB_CUDA_ARCHITECTURES=\"${architectures}\"")
endif()
