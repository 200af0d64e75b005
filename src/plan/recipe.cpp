#include "src/plan/recipe.h"

#include <algorithm>

#include "src/plan/checks.h"
#include "src/plan/quantizer.h"
#include "src/plan/rotation.h"

namespace preamp::plan {
namespace {

void check_norm(const Norm& norm) {
  if (norm.kind == NormKind::none) fail("norm must have a kind, got none");
  if (!(norm.eps >= 0 && norm.eps <= kLargestFloat)) fail("eps must be finite and at least 0, got ", norm.eps);
  if (norm.dtype != DType::none) check_floating("dtype", norm.dtype);
  if (norm.gate_activation == Activation::none) fail("gate_activation must be an activation, got none");
}

/// Whether the view has the sizes of these axes of the input, with or without ones for the others.
bool spans(const TensorView& view, Axes axes, const Dims& shape) {
  return view.shape == (view.shape.rank() == shape.rank() ? axes.kept_in(shape) : axes.sizes_in(shape));
}

/// Whether adjacent elements are in different rows, for long enough to fill a wide access.
bool lies_across_rows(const TensorView& input, Axes columns) {
  constexpr i64 kFewestBytes = 16;
  i64 run = 1;
  for (bool longer = true; longer;) {
    longer = false;
    for (int axis = 0; axis < input.strides.rank(); ++axis) {
      if (input.shape[axis] <= 1 || input.strides[axis] != run) continue;
      if (columns.has(axis) && run == 1) return false;
      longer = longer || !columns.has(axis);
      if (!columns.has(axis)) run *= input.shape[axis];
    }
  }
  return run * item_bytes(input.dtype) >= kFewestBytes;
}

}  // namespace

Recipe checked_recipe(Recipe recipe) {
  if (recipe.gate == Activation::none) fail("gate must be an activation, got none");
  if (recipe.norm) check_norm(*recipe.norm);
  if (recipe.rotation) check_rotation(*recipe.rotation);
  if (recipe.format) recipe.format = recipe.format->resolved();
  check_columnwise(recipe);
  return recipe;
}

std::string_view input_name(const Recipe& recipe) { return recipe.gate ? "gate" : "x"; }

bool gates_input(const Recipe& recipe, const Operands& operands) {
  return recipe.norm && operands.gate && recipe.norm->gate_position == GatePosition::before;
}

Call start_call(const Recipe& recipe, std::string_view name, const TensorView& input) {
  check_floating(name, input.dtype);
  check_shape(name, input.shape);
  Call call;
  call.input = &input;
  call.columns = recipe.norm ? Axes::named(recipe.norm->dims, input.shape) : Axes::last_of(input.shape);
  call.pass.stages.width = checked_width(name, input.shape, call.columns);
  return call;
}

void check_like_input(std::string_view name, const TensorView& view, const Call& call) {
  check_floating(name, view.dtype);
  if (view.shape != call.input->shape) fail(name, " must have shape ", call.input->shape, ", got ", view.shape);
}

void check_affine(std::string_view name, const TensorView& view, const Call& call) {
  if (!view) return;
  check_floating(name, view.dtype);
  if (!spans(view, call.columns, call.input->shape)) {
    fail(name, " must have shape ", call.columns.sizes_in(call.input->shape), " or ",
         call.columns.kept_in(call.input->shape), ", got ", view.shape);
  }
}

void check_modulation(std::string_view name, const TensorView& view, const Call& call) {
  if (!view) return;
  check_floating(name, view.dtype);
  const Dims& shape = call.input->shape;
  Axes own = call.columns;
  for (int axis = 0; axis < shape.rank() && view.shape.rank() == shape.rank(); ++axis) {
    if (view.shape[axis] != 1) own.add(axis);
  }
  if (!spans(view, own, shape)) {
    fail(name, " must have shape ", shape, ", with ones on any axes that are not normalized, or shape ",
         call.columns.sizes_in(shape), "; got ", view.shape);
  }
}

void check_statistic(std::string_view name, const TensorView& view, const Call& call) {
  if (!view) return;
  if (view.dtype != DType::float32 && (view.dtype != DType::float64 || !call.pass.reference)) {
    fail<TypeError>(name, " must be float32", call.pass.reference ? " or float64" : "", ", got ", view.dtype);
  }
  const Axes rows = ~call.columns;
  if (!spans(view, rows, call.input->shape)) {
    fail(name, " must have shape ", rows.sizes_in(call.input->shape), " or ", rows.kept_in(call.input->shape), ", got ",
         view.shape);
  }
}

void add_gate(Call& call, const Recipe& recipe, const Operands& operands, bool has_residual) {
  const bool of_norm = gates_input(recipe, operands);
  if (!recipe.gate) check_matches("up", operands.up, {});
  if (!recipe.gate && !of_norm) return;
  if (has_residual) fail("residual must be left out of a call whose first stage is a gate");
  if (recipe.gate && of_norm) fail("gate_position must be after in a recipe that has a gate of its own, got before");

  const TensorView& gate = of_norm ? operands.gate : operands.x;
  const TensorView& value = of_norm ? operands.x : operands.up;
  check_like_input(of_norm ? "gate" : "up", of_norm ? gate : value, call);
  call.put(kInput, gate);
  call.put(kSecond, value);
  Stages& stages = call.pass.stages;
  stages.gate = of_norm ? recipe.norm->gate_activation : *recipe.gate;  // NOLINT(*-optional-access): see of_norm
  const bool wide = gate.dtype == DType::float64 || value.dtype == DType::float64;
  const DType mixed = wide ? DType::float64 : DType::float32;
  stages.combined = gate.dtype == value.dtype ? gate.dtype : mixed;
}

void add_norm(Call& call, const Recipe& recipe, const Operands& operands, bool has_residual) {
  struct Parameter {
    std::string_view name;
    const TensorView& view;
    Slot slot;
  };
  const Parameter parameters[] = {{"weight", operands.weight, kWeight},
                                  {"bias", operands.bias, kBias},
                                  {"residual_gate", operands.residual_gate, kResidualGate},
                                  {"ada_scale", operands.ada_scale, kAdaScale},
                                  {"ada_shift", operands.ada_shift, kAdaShift}};
  for (const auto& [name, view, slot] : parameters) {
    if (!view) continue;
    if (!recipe.norm || (slot == kResidualGate && !has_residual)) check_matches(name, view, {});
    (slot <= kBias ? check_affine : check_modulation)(name, view, call);
    call.put(slot, view);
  }
  if (!recipe.norm || recipe.norm->kind != NormKind::layer) check_matches("mean", operands.mean, {});
  if (!recipe.norm) {
    check_matches("gate", operands.gate, {});
    check_matches("inverse_rms", operands.inverse_rms, {});
    return;
  }
  Stages& stages = call.pass.stages;
  stages.norm = recipe.norm->kind;
  stages.zero_centered = static_cast<int>(recipe.norm->zero_centered && operands.weight);
  call.pass.exact.eps = recipe.norm->eps;
  call.pass.arguments.eps = static_cast<float>(recipe.norm->eps);
  if (operands.gate && !gates_input(recipe, operands)) {
    check_like_input("gate", operands.gate, call);
    call.put(kOutputGate, operands.gate);
    stages.output_gate = recipe.norm->gate_activation;
  }
}

void choose_back_end(Call& call, Backend backend) {
  Stages& stages = call.pass.stages;
  call.pass.reference = backend == Backend::reference || stages.result == DType::float64 ||
                        stages.rotation.matrix == DType::float64 ||
                        std::ranges::find(stages.type, DType::float64) != std::end(stages.type);
  stages.across = static_cast<int>(stages.norm != NormKind::none && stages.width > 1 && !stages.limits_rows() &&
                                   lies_across_rows(*call.input, call.columns));
}

}  // namespace preamp::plan
