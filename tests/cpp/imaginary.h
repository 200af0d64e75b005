// Calls on tensors that have addresses but no memory, which is all that planning and compiling need.
#pragma once

#include "src/plan/passes.h"
#include "tests/cpp/memory.h"

namespace preamp::support {

class ImaginaryCall {
 public:
  ImaginaryCall(Recipe recipe, const TensorSpec& x, bool residual = false) : plan_(std::move(recipe)) {
    operands.x = place(x);
    if (residual) operands.residual = place(x);
    if (plan_.recipe().gate) operands.up = place(x);
    if (const auto& norm = plan_.recipe().norm) {
      operands.weight = place({x.dtype, {x.shape.back()}});
      if (norm->kind == NormKind::layer) operands.bias = place(operands.weight);
    }
    launch_ = add_outputs(plan_, operands, [this](const TensorSpec& spec) { return place(spec); });
  }

  [[nodiscard]] RowPass pass() const { return plan::plan_transform(plan_.recipe(), operands, launch_.workspace); }

  Operands operands;

 private:
  TensorView place(const TensorSpec& spec) {
    address_ += std::uintptr_t{1} << 56;
    return TensorView::dense(reinterpret_cast<void*>(address_), spec);  // NOLINT(performance-no-int-to-ptr)
  }

  Plan plan_;
  Launch launch_;
  std::uintptr_t address_ = 0;
};

}  // namespace preamp::support
