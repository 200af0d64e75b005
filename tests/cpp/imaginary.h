// Calls on tensors that have addresses but no memory, which is all that planning and compiling need.
#pragma once

#include <vector>

#include "src/plan/schedule.h"
#include "tests/cpp/memory.h"

namespace preamp::support {

inline std::vector<RowPass> passes_of(plan::Call call, const Launch& launch = {}) {
  std::vector<RowPass> passes;
  plan::for_each_pass(call, launch, [&](const RowPass& pass) { passes.push_back(pass); });
  return passes;
}

class ImaginaryCall {
 public:
  /// By default x is row-major. The other tensors of its shape have its strides.
  ImaginaryCall(Recipe recipe, const TensorSpec& x, bool residual = false, const Dims& strides = {})
      : plan_(std::move(recipe)), x_(x), strides_(strides) {
    operands.x = place(x);
    if (residual) operands.residual = place(x);
    if (plan_.recipe().gate) operands.up = place(x);
    if (const auto& norm = plan_.recipe().norm) {
      operands.weight = place({x.dtype, plan::Axes::named(norm->dims, x.shape).sizes_in(x.shape)});
      if (norm->kind == NormKind::layer) operands.bias = place(operands.weight);
    }
    const plan::Call call = plan::check_inputs(plan_.recipe(), operands);
    OutputSpecs specs = plan::outputs_of(plan_.recipe(), call);
    specs.workspace = plan::workspace_of(call);
    launch = add_outputs(specs, operands, [this](const TensorSpec& spec) { return place(spec); });
  }

  [[nodiscard]] std::vector<RowPass> passes() const {
    return passes_of(plan::check_forward(plan_.recipe(), operands, launch), launch);
  }
  [[nodiscard]] RowPass pass() const { return passes().back(); }

  /// With the gradient of every input.
  RowPass backward_pass() {
    const auto allocate = [this](const TensorSpec& spec) { return place(spec); };
    add_statistics(plan_, operands, allocate);
    const Gradients gradients = all_gradients(operands, place(x_), allocate);
    const Launch own{.workspace = place(plan_.backward_workspace(operands, gradients)), .sm_margin = launch.sm_margin};
    return passes_of(plan::check_backward(plan_.recipe(), operands, gradients, own), own).back();
  }

  TensorView place(const TensorSpec& spec) {
    address_ += std::uintptr_t{1} << 56;
    TensorView view = TensorView::dense(reinterpret_cast<void*>(address_), spec);  // NOLINT(performance-no-int-to-ptr)
    if (strides_.rank() != 0 && spec.shape == x_.shape) view.strides = strides_;
    view.device = {DeviceKind::cuda, 0};
    return view;
  }

  Operands operands;
  Launch launch;

 private:
  Plan plan_;
  TensorSpec x_;
  Dims strides_;
  std::uintptr_t address_ = 0;
};

}  // namespace preamp::support
