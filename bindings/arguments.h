// The order in which Python passes tensors.
#pragma once

#include <tvm/ffi/function.h>

#include "bindings/views.h"

namespace preamp::bindings {

/// Hands out arguments in order.
class Arguments {
 public:
  explicit Arguments(tvm::ffi::PackedArgs arguments) : arguments_(arguments) {}

  tvm::ffi::AnyView next() { return arguments_[index_++]; }
  [[nodiscard]] int remaining() const { return arguments_.size() - index_; }
  void read(TensorView& view, const char* name) { read_view(view, next(), name); }
  /// Codes and one-byte scales may come as uint8, for frameworks that lack their dtypes.
  void read(QuantizedView& quantized, const std::optional<Format>& format) {
    read(quantized.data, "data");
    if (format && quantized.data.dtype == DType::uint8) quantized.data.dtype = format->element;
    read_scales(quantized.scales, format);
    read(quantized.global_scale, "global_scale");
  }
  void read_scales(TensorView& scales, const std::optional<Format>& format) {
    read(scales, "scales");
    if (!format || scales.dtype != DType::uint8) return;
    const DType own = quantized_specs(*format, {0}).scales.dtype;
    if (TensorSpec{own}.bytes() == 1) scales.dtype = own;
  }

  /// The first `count` of the Operands that have gradients, or of those Gradients.
  template <class Tensors>
  void read_inputs(Tensors& tensors, const Recipe& recipe, int count) {
    const std::pair<TensorView&, const char*> inputs[] = {
        {tensors.x, recipe.gate ? "gate" : "x"},
        {recipe.gate ? tensors.up : tensors.residual, recipe.gate ? "up" : "residual"},
        {tensors.weight, "weight"},
        {tensors.bias, "bias"},
        {tensors.gate, "gate"},
        {tensors.residual_gate, "residual_gate"},
        {tensors.ada_scale, "ada_scale"},
        {tensors.ada_shift, "ada_shift"}};
    for (const auto& [view, name] : std::span(inputs).first(count)) read(view, name);
  }

  template <class Tensors>
  void read_scale(Tensors& operands) {
    const tvm::ffi::AnyView scale = next();
    operands.scale_value = scale.as<float>();
    if (!operands.scale_value) read_view(operands.scale, scale, "scale");
  }

  /// What few calls have.
  void read_extras(Operands& operands, const Recipe& recipe) {
    read(operands.rotation_matrix, "rotation");
    read(operands.valid_rows, "valid_rows");
    read(operands.group_offsets, "group_offsets");
    read(operands.amax, "amax");
    read(operands.random_state, "random_state");
    read(operands.columnwise, recipe.format);
  }

  void read_extras(Gradients& gradients, const Recipe& recipe) {
    read_scale(gradients);
    read(gradients.amax, "amax");
    read(gradients.random_state, "random_state");
    read(gradients.quantized, recipe.format);
    read(gradients.columnwise, recipe.format);
  }

  /// None, or a function that reduces the words of the workspace from one index to another.
  void read_reduction(Launch& launch) {
    const tvm::ffi::AnyView argument = next();
    if (argument == nullptr) return;
    launch.reduce_amax = [&launch, reduce = argument.cast<tvm::ffi::Function>()](std::span<std::int32_t> words) {
      const std::int64_t first = words.data() - static_cast<std::int32_t*>(launch.workspace.data);
      reduce(first, first + std::ssize(words));
    };
  }

  /// The outputs that a backward pass reads.
  void read_saved(Operands& operands) {
    read(operands.residual_out, "residual_out");
    read(operands.mean, "mean");
    read(operands.inverse_rms, "inverse_rms");
  }

  void read_backward(Operands& operands, Gradients& gradients, const Recipe& recipe) {
    read(gradients.out, "the gradient of out");
    read(gradients.residual_out, "the gradient of residual_out");
    read_saved(operands);
    read_inputs(operands, recipe, remaining() / 2);
    read_inputs(gradients, recipe, remaining());
  }

 private:
  tvm::ffi::PackedArgs arguments_;
  int index_ = 0;
};

}  // namespace preamp::bindings
