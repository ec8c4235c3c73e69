# The extension with the CUDA sources compiled as C++ against cuda_runtime.h in this directory.
cmake_minimum_required(VERSION 3.18)
project(graphemb_cuda_on_host LANGUAGES CXX)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
add_subdirectory(${root} extension)
file(GLOB kernels ${root}/csrc/cuda/*.cu)
set_source_files_properties(${kernels} TARGET_DIRECTORY _C PROPERTIES
                            LANGUAGE CXX COMPILE_OPTIONS "-xc++;-Wno-unknown-pragmas")
file(GLOB emulation *.cpp)
set_source_files_properties(${emulation} TARGET_DIRECTORY _C PROPERTIES
                            COMPILE_OPTIONS "-O3;-fno-sanitize=all;-fcf-protection=none;-U_FORTIFY_SOURCE")
target_sources(_C PRIVATE ${kernels} ${emulation})
target_include_directories(_C PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(_C PRIVATE GRAPHEMB_CUDA_ARCHITECTURES="host")
