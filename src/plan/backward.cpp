// Checks a backward call.
#include <cmath>
#include <optional>

#include "src/plan/checks.h"
#include "src/plan/quantizer.h"
#include "src/plan/recipe.h"
#include "src/plan/rotation.h"

namespace preamp::plan {
namespace {

/// `exists` says whether the call has the operand whose gradient this is.
void add_gradient(Call& call, std::string_view name, const TensorView& gradient, Slot slot, bool exists) {
  if (!gradient) return;
  if (!exists) check_matches(name, gradient, {});
  (slot == kWeight || slot == kBias ? check_affine : check_like_input)(name, gradient, call);
  call.put(gradient_of(slot), gradient);
}

/// `shared` is what the gradients before this one were summed over, if there were any.
void add_modulation_gradient(Call& call, std::string_view name, const TensorView& gradient, Slot slot,
                             std::optional<Axes>& shared) {
  if (!gradient) return;
  check_matches(name, gradient,
                call.view[slot] == nullptr ? TensorSpec{} : TensorSpec{gradient.dtype, call.view[slot]->shape});
  check_floating(name, gradient.dtype);
  const Dims& shape = call.input->shape;
  Axes own;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool broadcast = gradient.shape.rank() != shape.rank() || gradient.shape[axis] == 1;
    if (!call.columns.has(axis) && shape[axis] != 1 && broadcast) own.add(axis);
  }
  if (shared && shared != own) {
    fail(name, " must be broadcast along the same axes as the modulation's other gradients, got shape ",
         gradient.shape);
  }
  shared = own;
  call.shared = own;
  call.pass.stages.sums_modulation = static_cast<int>(own != Axes{});
  call.put(gradient_of(slot), gradient);
}

void add_gradients(Call& call, const Recipe& recipe, const Operands& operands, const Gradients& gradients) {
  const bool swapped = gates_input(recipe, operands);
  const auto has_residual = static_cast<bool>(operands.residual_out);
  check_like_input("the gradient of out", gradients.out, call);
  call.put(gradient_of(kResult), gradients.out);
  add_gradient(call, "the gradient of residual_out", gradients.residual_out, kSum, has_residual);
  add_gradient(call, "the gradient of x", gradients.x, swapped ? kSecond : kInput, true);
  add_gradient(call, "the gradient of up", gradients.up, kSecond, recipe.gate.has_value());
  add_gradient(call, "the gradient of residual", gradients.residual, kSecond, has_residual);
  add_gradient(call, "the gradient of weight", gradients.weight, kWeight, recipe.norm.has_value());
  add_gradient(call, "the gradient of bias", gradients.bias, kBias, recipe.norm.has_value());
  add_gradient(call, "the gradient of gate", gradients.gate, swapped ? kInput : kOutputGate,
               static_cast<bool>(operands.gate));
  std::optional<Axes> shared;
  add_modulation_gradient(call, "the gradient of residual_gate", gradients.residual_gate, kResidualGate, shared);
  add_modulation_gradient(call, "the gradient of ada_scale", gradients.ada_scale, kAdaScale, shared);
  add_modulation_gradient(call, "the gradient of ada_shift", gradients.ada_shift, kAdaShift, shared);
}

void add_statistic(Call& call, std::string_view name, const TensorView& view, Slot slot) {
  if (!view) fail(name, " must be given, as the forward call wrote it; got none");
  check_statistic(name, view, call);
  call.put(slot, view);
}

void add_blend(RowPass& pass, double alpha, double beta) {
  pass.exact.alpha = alpha;
  pass.exact.beta = beta;
  pass.arguments.alpha = static_cast<float>(alpha);
  pass.arguments.beta = static_cast<float>(beta);
  if (!std::isfinite(pass.arguments.alpha)) fail("alpha must be finite in float32, got ", alpha);
  if (!std::isfinite(pass.arguments.beta)) fail("beta must be finite in float32, got ", beta);
}

/// That of a rotation alone is a forward pass of its transpose.
void run_forward(Call& call, const Gradients& gradients) {
  Stages& stages = call.pass.stages;
  stages.task = Task::transform;
  stages.combined = stages.result = gradients.out.dtype;
  call.put(kInput, gradients.out);
  call.put(kResult, gradients.x);
  call.put(gradient_of(kResult), {});
  call.put(gradient_of(kInput), {});
}

}  // namespace

Call check_inputs(const Recipe& recipe, const Operands& operands, const Gradients& gradients) {
  if (operands.valid_rows || operands.group_offsets)
    fail("valid_rows and group_offsets must be left out of a backward pass");
  const auto has_residual = static_cast<bool>(operands.residual_out);
  if (operands.residual && !has_residual) fail("residual_out must be given, as the forward call wrote it; got none");
  const bool reads_input = recipe.norm || recipe.gate;
  const TensorView& saved = has_residual ? operands.residual_out : operands.x;
  Call call = reads_input ? start_call(recipe, has_residual ? "residual_out" : input_name(recipe), saved)
                          : start_call(recipe, "the gradient of out", gradients.out);
  Stages& stages = call.pass.stages;
  stages.task = Task::backward;
  if (reads_input) {
    call.put(has_residual ? kSum : kInput, saved);
    stages.combined = saved.dtype;
  }
  add_gate(call, recipe, operands, has_residual);
  add_norm(call, recipe, operands, has_residual);
  add_rotation(call, recipe.rotation, operands.rotation_matrix);
  add_gradients(call, recipe, operands, gradients);
  if (gradients.residual_gate) {
    check_like_input("x", operands.x, call);
    call.put(kInput, operands.x);
  }
  add_blend(call.pass, gradients.alpha, gradients.beta);
  add_quantizer(call, recipe, QuantizerOperands(gradients));
  if ((recipe.format || gradients.amax) && (!recipe.norm || stages.gate != Activation::none || !gradients.x)) {
    fail(
        "format and amax must be left out of a backward pass, unless it gives the gradient of an x that a norm reads "
        "ungated");
  }
  if (!reads_input && !has_residual && gradients.x.dtype == gradients.out.dtype) run_forward(call, gradients);
  choose_back_end(call, recipe.backend);
  if (stages.norm == NormKind::layer) add_statistic(call, "mean", operands.mean, kMean);
  if (stages.norm != NormKind::none) add_statistic(call, "inverse_rms", operands.inverse_rms, kInverseRms);
  return call;
}

Call check_backward(const Recipe& recipe, const Operands& operands, const Gradients& gradients, const Launch& launch) {
  Call call = check_inputs(recipe, operands, gradients);
  const std::array of_quantizer =
      bind_quantizer(call, recipe_specs(recipe, call.input->shape), QuantizerOperands(gradients));
  // Beside a sum, x is seldom read, and may have been overwritten.
  const bool reads_x = call.view[kInput] != nullptr && call.pass.stages.task == Task::backward;
  const NamedView views[] = {
      {input_name(recipe), reads_x ? &operands.x : nullptr, Role::input},
      {"up", &operands.up, Role::input},
      {"residual_out", call.view[kSum], Role::input},
      {"weight", &operands.weight, Role::input},
      {"bias", &operands.bias, Role::input},
      {"gate", &operands.gate, Role::input},
      {"residual_gate", &operands.residual_gate, Role::input},
      {"ada_scale", &operands.ada_scale, Role::input},
      {"ada_shift", &operands.ada_shift, Role::input},
      {"rotation", &operands.rotation_matrix, Role::input},
      {"mean", &operands.mean, Role::input},
      {"inverse_rms", &operands.inverse_rms, Role::input},
      {"the gradient of out", &gradients.out, Role::reusable_input},
      {"the gradient of residual_out", &gradients.residual_out, Role::reusable_input},
      {"the gradient of x", &gradients.x, Role::reusing_output},
      {"the gradient of up", &gradients.up, Role::reusing_output},
      {"the gradient of residual", &gradients.residual, Role::reusing_output},
      {"the gradient of weight", &gradients.weight, Role::output},
      {"the gradient of bias", &gradients.bias, Role::output},
      {"the gradient of gate", &gradients.gate, Role::output},
      {"the gradient of residual_gate", &gradients.residual_gate, Role::output},
      {"the gradient of ada_scale", &gradients.ada_scale, Role::output},
      {"the gradient of ada_shift", &gradients.ada_shift, Role::output},
      {"workspace", &launch.workspace, Role::output},
  };
  call.pass.in_place = check_placement(views, call.input->device, of_quantizer);
  return call;
}

}  // namespace preamp::plan
