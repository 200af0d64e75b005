// Tensors on either device, for the tests and the benchmark, which link no CUDA library either.
#pragma once

#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "preamp/preamp.h"
#include "src/cuda/gpu.h"

namespace preamp::support {

inline bool has_gpu() {
  try {
    return cuda::Gpu::get(0).context() != nullptr;
  } catch (const DeviceError&) {
    return false;
  }
}

/// Owns the tensors that it makes. Copies are synchronous.
class Memory {
 public:
  explicit Memory(DeviceKind kind) : device_{kind, 0} {
    if (kind == DeviceKind::cuda) context_.emplace(cuda::Gpu::get(0).context());
  }

  TensorView empty(const TensorSpec& spec) {
    if (!spec) return {};
    const auto bytes = static_cast<std::size_t>(spec.bytes());
    if (context_) {
      void* data = nullptr;
      driver_call("cuMemAlloc_v2", &data, bytes);
      buffers_.emplace_back(data, [](void* owned) { driver_call("cuMemFree_v2", owned); });
    } else {
      buffers_.push_back(std::make_shared<std::byte[]>(bytes));
    }
    return TensorView::dense(buffers_.back().get(), spec, device_);
  }

  template <class T>
  TensorView holding(const TensorSpec& spec, const std::vector<T>& values) {
    const TensorView view = empty(spec);
    copy(view.data, values.data(), view.bytes());
    return view;
  }

  template <class T>
  [[nodiscard]] std::vector<T> read(const TensorView& view) const {
    std::vector<T> values(view.bytes() / sizeof(T));
    if (!values.empty()) copy(values.data(), view.data, view.bytes());
    return values;
  }

  void synchronize() const {
    if (context_) driver_call("cuCtxSynchronize");
  }

 private:
  template <class... Arguments>
  static void driver_call(const char* name, Arguments... arguments) {
    const cuda::Driver& driver = cuda::Driver::get();
    driver.call(cuda::Symbol<Arguments...>(driver.library, name), arguments...);
  }

  void copy(void* destination, const void* source, std::size_t bytes) const {
    if (context_) {
      driver_call("cuMemcpy", destination, source, bytes);
    } else {
      std::memcpy(destination, source, bytes);
    }
  }

  Device device_;
  std::optional<cuda::ContextScope> context_;
  std::vector<std::shared_ptr<void>> buffers_;
};

/// Gives a call every output that it needs, from `allocate(spec)`, and returns its Launch.
template <class Allocate>
Launch add_outputs(const OutputSpecs& specs, Operands& operands, Allocate allocate) {
  if (!specs.data) operands.out = allocate(specs.out);
  operands.residual_out = allocate(specs.residual_out);
  operands.quantized = {allocate(specs.data), allocate(specs.scales), allocate(specs.global_scale)};
  if (specs.columnwise_data)
    operands.columnwise = {allocate(specs.columnwise_data), allocate(specs.columnwise_scales),
                           allocate(specs.global_scale)};
  return {.workspace = allocate(specs.workspace)};
}

template <class Allocate>
void add_statistics(const Plan& plan, Operands& operands, Allocate allocate) {
  const auto& norm = plan.recipe().norm;
  if (norm) operands.inverse_rms = allocate(plan.outputs(operands).statistics);
  if (norm && norm->kind == NormKind::layer) operands.mean = allocate(operands.inverse_rms);
}

/// Room for the gradient of every input but the residual, which has that of x. `given` is the gradient of each result.
template <class Allocate>
Gradients all_gradients(const Operands& operands, const TensorView& given, Allocate allocate) {
  return {given,
          operands.residual ? given : TensorView{},
          allocate(operands.x),
          allocate(operands.up),
          {},
          allocate(operands.weight),
          allocate(operands.bias),
          allocate(operands.gate),
          allocate(operands.residual_gate),
          allocate(operands.ada_scale),
          allocate(operands.ada_shift)};
}

}  // namespace preamp::support
