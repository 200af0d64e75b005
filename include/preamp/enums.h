// The choices that host and device code share. Kernels compile this file, so it includes nothing.
#pragma once

namespace preamp {

enum class DType : int {
  none,
  float32,
  float16,
  bfloat16,
  float8_e4m3,
  float8_e5m2,
  float8_e8m0,
  float4_e2m1x2,  // two codes a byte, the first in the low nibble
  int8,
  float64,
  int32,
  int64,
  uint8,
};

enum class NormKind : int { none, rms, layer };

enum class Activation : int { none, silu, gelu, gelu_tanh, sigmoid };

enum class GatePosition : int { after, before };

/// Whose Hadamard matrices a size that is no power of two takes.
enum class Family : int {
  fht,  // fast-hadamard-transform's
  quarot,
};

enum class Backend : int {
  fast,
  reference,  // the plainest float64 evaluation, to check results against
  cudnn,      // for plain norms on a GPU
};

enum class FormatKind : int { none, fp8_tensor, fp8_row, fp8_1x128, int8_row, mxfp8, mxfp4, nvfp4, fp8_128x128 };

enum class ScaleLayout : int {
  gemm,            // whichever of the others cuBLAS takes for the format
  linear,          // [rows, blocks]
  column_major,    // [blocks, rows rounded up to 4]
  swizzled_128x4,  // tiles of 128 rows by 4 blocks
  swizzled_8x4,    // tiles of 8 rows by 4 blocks
  packed_ue8m0,    // column_major, of words that hold the exponents of 4 blocks
  row_padded,      // [rows, blocks rounded up to 4]
};

enum class ScaleRounding : int {
  standard,  // ceil for MX formats, none for the others
  ceil,      // a power of two that never clips
  floor,     // the OCP MX rule, which may clip
};

/// How a kernel overlaps its neighbours in the stream, on GPUs with programmatic dependent launch.
enum class DependentLaunch : int {
  off,
  wait,     // start early, and wait for the previous kernel before touching memory
  release,  // also let the next kernel start early, if it was launched to wait in the same way
};

}  // namespace preamp
