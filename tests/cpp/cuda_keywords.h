// What NVRTC predefines, for clang-tidy, which reads the kernels without the CUDA toolkit.
#pragma once

#include <__clang_cuda_builtin_vars.h>

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __CUDACC__
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __grid_constant__ __attribute__((grid_constant))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
__device__ unsigned long __cvta_generic_to_shared(const void* pointer);
__device__ double exp(double x);
__device__ double erfc(double x);
__device__ double sqrt(double x);
// NOLINTEND(bugprone-reserved-identifier)
