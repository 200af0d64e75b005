// A call that has been checked, on its way to becoming passes. Planning is pure: it reads no data and asks no device.
#pragma once

#include <array>

#include "kernels/row_pass.h"
#include "preamp/preamp.h"
#include "src/plan/axes.h"

namespace preamp::plan {

/// It points to the caller's views.
struct Call {
  RowPass pass{};  // with its stages and values, but no addresses of operands yet
  std::array<const TensorView*, kSlots> view{};
  const TensorView* input = nullptr;  // its shape is the call's, and its strides order the axes
  Axes columns;
  Axes shared;  // the axes over which the modulation's gradients are summed

  /// An absent view empties the slot.
  void put(Slot slot, const TensorView& operand) {
    view[slot] = operand ? &operand : nullptr;
    pass.stages.type[slot] = operand.dtype;
  }
};

/// These check the inputs, and for a backward pass the shapes of the gradients.
Call check_inputs(const Recipe& recipe, const Operands& operands);
Call check_inputs(const Recipe& recipe, const Operands& operands, const Gradients& gradients);

OutputSpecs outputs_of(const Recipe& recipe, const Call& call);

/// These check everything.
Call check_forward(const Recipe& recipe, const Operands& operands, const Launch& launch);
Call check_backward(const Recipe& recipe, const Operands& operands, const Gradients& gradients, const Launch& launch);
Call check_dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out);

}  // namespace preamp::plan
