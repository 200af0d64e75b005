// Tensors on the first GPU, for the examples.
#pragma once

#include <cuda_runtime_api.h>
#include <preamp/preamp.h>
#include <preamp/testing.h>

#include <memory>
#include <stdexcept>
#include <vector>

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Owns the tensors that it makes.
class Memory {
 public:
  /// Every byte is 0xFF, so that one that nothing writes shows.
  preamp::TensorView on_gpu(const preamp::TensorSpec& spec) {
    if (!spec) return {};
    void* data = nullptr;
    check(cudaMalloc(&data, spec.bytes()));
    buffers_.emplace_back(data, cudaFree);
    check(cudaMemset(data, 0xff, spec.bytes()));
    return preamp::TensorView::dense(data, spec, {preamp::DeviceKind::cuda, 0});
  }

  preamp::TensorView on_host(const preamp::TensorSpec& spec) {
    return preamp::TensorView::dense(buffers_.emplace_back(std::make_shared<std::byte[]>(spec.bytes())).get(), spec);
  }

  preamp::TensorView random(const preamp::TensorSpec& spec) {
    const preamp::TensorView values = on_host(spec);
    preamp::test::fill(values, {.seed = buffers_.size()});
    const preamp::TensorView copy = on_gpu(spec);
    check(cudaMemcpy(copy.data, values.data, spec.bytes(), cudaMemcpyHostToDevice));
    return copy;
  }

  preamp::TensorView fetched(const preamp::TensorView& tensor) {
    const preamp::TensorView copy = on_host(tensor);
    check(cudaMemcpy(copy.data, tensor.data, tensor.bytes(), cudaMemcpyDeviceToHost));
    return copy;
  }

  /// Runs a recipe that quantizes.
  preamp::QuantizedView run(const preamp::Recipe& recipe, preamp::Operands operands) {
    const preamp::Plan plan(recipe);
    const preamp::OutputSpecs specs = plan.outputs(operands);
    operands.residual_out = on_gpu(specs.residual_out);
    operands.quantized = {on_gpu(specs.data), on_gpu(specs.scales), on_gpu(specs.global_scale)};
    plan.run(operands, {.workspace = on_gpu(specs.workspace)});
    return operands.quantized;
  }

 private:
  std::vector<std::shared_ptr<void>> buffers_;
};
