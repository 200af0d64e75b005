# A project of its own: copy this folder anywhere, and point CMAKE_PREFIX_PATH to where preamp is installed.
cmake_minimum_required(VERSION 3.25)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 90)
endif()
project(preamp_examples LANGUAGES CXX CUDA)
set(CMAKE_CUDA_STANDARD 20)

find_package(preamp REQUIRED)
find_package(CUDAToolkit REQUIRED)

add_executable(fp8_gemm fp8_gemm.cpp)
target_link_libraries(fp8_gemm PRIVATE preamp::preamp CUDA::cudart CUDA::cublasLt)

add_executable(own_kernel own_kernel.cu)
target_link_libraries(own_kernel PRIVATE preamp::preamp preamp::device)
