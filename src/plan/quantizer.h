// Checks the last stage of a call: a format, and what measures or limits its result.
#pragma once

#include "src/plan/call.h"
#include "src/plan/overlap.h"

namespace preamp::plan {

/// The members that Operands and Gradients have for it.
struct QuantizerOperands {
  template <class Tensors>
  explicit QuantizerOperands(const Tensors& tensors)
      : scale_value(tensors.scale_value),
        scale(tensors.scale),
        amax(tensors.amax),
        random_state(tensors.random_state),
        quantized(tensors.quantized),
        columnwise(tensors.columnwise) {}

  std::optional<float> scale_value;
  const TensorView& scale;
  const TensorView& amax;
  const TensorView& random_state;
  const QuantizedView& quantized;
  const QuantizedView& columnwise;
};

Quantizer quantizer_of(const Format& resolved);

/// The recipe's format is resolved.
void check_columnwise(const Recipe& recipe);

/// These two read no outputs.
void add_quantizer(Call& call, const Recipe& recipe, const QuantizerOperands& operands);
void add_row_limits(Call& call, const TensorView& valid_rows, const TensorView& group_offsets);

/// The count of groups, which is 0 if there are no offsets.
int checked_groups(const TensorView& group_offsets);

/// In elements.
Dims shape_of(const Format& format, const QuantizedView& quantized);

void check_quantized(const QuantizedView& quantized, const OutputSpecs& specs);

/// Checks the outputs, and binds every operand. Returns the views for `check_placement`.
std::array<NamedView, 9> bind_quantizer(Call& call, const OutputSpecs& specs, const QuantizerOperands& operands);

/// The float32 that covers the whole tensor, in formats that have one.
void* tensor_scale_of(const QuantizedView& quantized);

}  // namespace preamp::plan
