// A call that has been checked, on its way to becoming passes. Planning is pure: it reads no data and asks no device.
#pragma once

#include <array>

#include "kernels/row_pass.h"
#include "preamp/preamp.h"
#include "src/plan/axes.h"
#include "src/rotation/tables.h"

namespace preamp::plan {

/// The widest row that one block of a GPU holds.
inline constexpr int kWidestRowInBlock = 40960;

/// The most shared memory that a block may have.
inline constexpr int kHopperSharedBytes = 227 << 10;
inline constexpr int kSmallestSharedBytes = 99 << 10;

/// The widest row that a block can rotate through this much shared memory, as floats beside what else it keeps there.
constexpr int widest_rotated_row(int shared_bytes) {
  return at_most(kWidestRowInBlock, (shared_bytes - 3072) / int{sizeof(float)});
}

/// It points to the caller's views.
struct Call {
  RowPass pass{};  // with its stages and values, but no addresses of operands yet
  std::array<const TensorView*, kSlots> view{};
  const TensorView* input = nullptr;  // its shape is the call's, and its strides order the axes
  Axes columns;
  Axes shared;  // the axes over which the modulation's gradients are summed
  rotation::Matrix matrix;
  const rotation::Table* signs = nullptr;
  int shared_bytes = kHopperSharedBytes;
  int sliced_run = 0;  // the whole length of the runs, in an outer pass
  i64 scale_bytes = 0;
  const Columnwise* columnwise = nullptr;
  const rotation::Table* column_signs = nullptr;
  const TensorView* column_codes = nullptr;
  bool input_is_padded = false;  // it is dense, and has zeros for the rows that a column-wise copy adds

  [[nodiscard]] bool is_fast_on_gpu() const { return input->device.kind == DeviceKind::cuda && !pass.reference; }

  /// An absent view empties the slot.
  void put(Slot slot, const TensorView& operand) {
    view[slot] = operand ? &operand : nullptr;
    pass.stages.type[slot] = operand.dtype;
  }
};

/// These check the inputs, and for a backward pass the shapes of the gradients.
Call check_inputs(const Recipe& recipe, const Operands& operands);
Call check_inputs(const Recipe& recipe, const Operands& operands, const Gradients& gradients);

/// All but the workspace.
OutputSpecs outputs_of(const Recipe& recipe, const Call& call);

/// These check everything but the workspace's size.
Call check_forward(const Recipe& recipe, const Operands& operands, const Launch& launch);
Call check_backward(const Recipe& recipe, const Operands& operands, const Gradients& gradients, const Launch& launch);
Call check_dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out);

}  // namespace preamp::plan
