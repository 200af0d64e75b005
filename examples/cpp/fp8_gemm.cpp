// Adds a residual, normalizes, rotates and quantizes, and hands the FP8 result to cuBLASLt as it is.
#include <cublasLt.h>
#include <preamp/device.h>

#include <cstdio>
#include <numeric>

#include "gpu_memory.h"

namespace {

using namespace preamp;

constexpr std::int64_t kTokens = 48;
constexpr std::int64_t kInputs = 1024;
constexpr std::int64_t kOutputs = 256;
constexpr Format kFormat{FormatKind::fp8_tensor};

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasLtGetStatusString(status));
}

/// `y = x * transpose(weight)`. cuBLASLt is column-major, so it computes the transpose: `weight * transpose(x)`.
void multiply(const QuantizedView& x, const QuantizedView& weight, const TensorView& y) {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle));
  const std::shared_ptr<cublasLtContext> owner(handle, cublasLtDestroy);
  cublasLtMatmulDescOpaque_t product{};
  check(cublasLtMatmulDescInit(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    check(cublasLtMatmulDescSetAttribute(&product, attribute, static_cast<const void*>(&value), sizeof(value)));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  // preamp's scales are decode scales, which is what cuBLASLt multiplies by.
  set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, weight.scales.data);
  set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, x.scales.data);
  const auto layout_of = [](const TensorView& matrix, cudaDataType type) {
    cublasLtMatrixLayoutOpaque_t layout{};
    check(cublasLtMatrixLayoutInit(&layout, type, matrix.shape[1], matrix.shape[0], matrix.strides[0]));
    return layout;
  };
  auto of_weight = layout_of(weight.data, CUDA_R_8F_E4M3);
  auto of_x = layout_of(x.data, CUDA_R_8F_E4M3);
  auto of_y = layout_of(y, CUDA_R_32F);
  const float one = 1;
  const float zero = 0;
  check(cublasLtMatmul(handle, &product, &one, weight.data.data, &of_weight, x.data.data, &of_x, &zero, y.data, &of_y,
                       y.data, &of_y, nullptr, nullptr, 0, nullptr));
}

TensorView multiply_on_host(Memory& memory, const QuantizedView& x, const QuantizedView& weight) {
  const auto decoded = [&](const QuantizedView& quantized) {
    const TensorView values = memory.on_gpu({DType::float32, quantized.data.shape});
    dequantize(kFormat, quantized, values);
    return static_cast<const float*>(memory.fetched(values).data);
  };
  const float* const left = decoded(x);
  const float* const right = decoded(weight);
  const TensorView y = memory.on_host({DType::float64, {kTokens, kOutputs}});
  for (std::int64_t i = 0; i < kTokens * kOutputs; ++i) {
    const float* const row = left + i / kOutputs * kInputs;
    static_cast<double*>(y.data)[i] = std::inner_product(row, row + kInputs, right + i % kOutputs * kInputs, 0.);
  }
  return y;
}

bool run() {
  const DeviceInfo gpu = device_info(0);
  if (!gpu.has_fp8()) throw std::runtime_error(gpu.name + " has no FP8 GEMM");
  Memory memory;
  const auto random = [&](const Dims& shape) { return memory.random({DType::bfloat16, shape}); };
  // The same rotation of both operands cancels in their product.
  const QuantizedView weight =
      memory.run({.rotation = Rotation{128}, .format = kFormat}, {.x = random({kOutputs, kInputs})});
  const QuantizedView x = memory.run(
      {.norm = Norm{}, .rotation = Rotation{128}, .format = kFormat},
      {.x = random({kTokens, kInputs}), .residual = random({kTokens, kInputs}), .weight = random({kInputs})});
  const TensorView y = memory.on_gpu({DType::float32, {kTokens, kOutputs}});
  multiply(x, weight, y);

  const double error = test::compare(memory.fetched(y), multiply_on_host(memory, x, weight)).relative_norm;
  std::printf("%s: cuBLASLt is within %.1e of the exact product\n", gpu.name.c_str(), error);
  return error < 1e-3;
}

}  // namespace

int main() try { return run() ? 0 : 1; } catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
