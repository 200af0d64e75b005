#include "src/plan/passes.h"

#include <array>
#include <cmath>

#include "src/plan/checks.h"
#include "src/plan/overlap.h"
#include "src/plan/recipe.h"

namespace preamp::plan {
namespace {

using SlotViews = std::array<const TensorView*, kSlots>;

/// Drops axes of size one, and merges neighbours that every operand steps through evenly.
void bind_rows(RowPass& pass, const SlotViews& views, const Dims& shape) {
  RowArguments& arguments = pass.arguments;
  int kept = 0;
  const auto stride_of = [&](int slot, int axis) -> i64& {
    return axis == 0 ? arguments.operand[slot].row_stride : arguments.outer_stride[slot][axis - 1];
  };
  i64 inner_size = 1;
  for (int axis = shape.rank() - 2; axis >= 0; --axis) {
    if (shape[axis] <= 1) continue;
    std::array<i64, kSlots> strides{};
    bool merges = kept > 0;
    for (int slot = 0; slot < kSlots; ++slot) {
      if (pass.stages.type[slot] == DType::none || slot == kWeight || slot == kBias) continue;
      strides[slot] = views[slot]->strides[axis] * item_bytes(views[slot]->dtype);
      merges = merges && strides[slot] == stride_of(slot, kept - 1) * inner_size;
    }
    if (merges) {
      inner_size *= shape[axis];
      continue;
    }
    if (kept > 0) arguments.axis_size[kept - 1] = inner_size;
    for (int slot = 0; slot < kSlots; ++slot) stride_of(slot, kept) = strides[slot];
    inner_size = shape[axis];
    ++kept;
  }
  pass.stages.outer_axes = std::max(kept - 1, 0);
  // Rows without elements leave nothing to do, unless each has a scale.
  arguments.rows = shape.back() == 0 && !scales_rows(pass.stages.quantizer.format) ? 0 : row_count(shape);
}

void bind_slots(RowPass& pass, const SlotViews& views, const Dims& shape) {
  for (int slot = 0; slot < kSlots; ++slot) {
    const TensorView* view = views[slot];
    if (view == nullptr || !*view) continue;
    pass.stages.type[slot] = view->dtype;
    pass.arguments.operand[slot].data = static_cast<u8*>(view->data);
    pass.arguments.column_stride[slot] = (view->shape.back() > 1 ? view->strides.back() : 1) * item_bytes(view->dtype);
  }
  bind_rows(pass, views, shape);
}

void bind_rotation(RowArguments& arguments, const Rotation& rotation, int block) {
  const double gain = rotation.gain ? *rotation.gain : 1 / std::sqrt(block);
  arguments.gain = static_cast<float>(rotation.inverse && rotation.gain ? 1 / gain : gain * block);
  if (rotation.signs.empty()) return;
  for (int i = 0; i < kSignPeriod; ++i) {
    if (rotation.signs[i & (block - 1)] < 0) arguments.sign_bits[i / 8] |= 1 << i % 8;
  }
}

void check_quantized(const QuantizedView& quantized, const OutputSpecs& specs) {
  check_matches("data", quantized.data, specs.data);
  check_matches("scales", quantized.scales, specs.scales);
  check_matches("global_scale", quantized.global_scale, specs.global_scale);
  check_contiguous("scales", quantized.scales);
}

void* tensor_scale_of(const QuantizedView& quantized) {
  return quantized.global_scale ? quantized.global_scale.data : quantized.scales.data;
}

}  // namespace

RowPass plan_transform(const Recipe& recipe, const Operands& operands, const TensorView& workspace) {
  RowPass pass{stages_of(recipe, operands), {}};
  const OutputSpecs specs = outputs_of(recipe, pass.stages, operands.x.shape);
  const QuantizedView& quantized = operands.quantized;
  const std::string_view out_name = recipe.format ? "unquantized" : "out";
  if (operands.out || !recipe.format) check_matches(out_name, operands.out, specs.out);
  check_matches("residual_out", operands.residual_out, specs.residual_out);
  check_quantized(quantized, specs);
  if (specs.workspace) check_matches("workspace", workspace, specs.workspace);
  const TensorView& second = recipe.gate ? operands.up : operands.residual;
  const NamedView views[] = {
      {input_name(recipe), &operands.x, Role::reusable_input},
      {recipe.gate ? "up" : "residual", &second, Role::reusable_input},
      {"weight", &operands.weight, Role::input},
      {"bias", &operands.bias, Role::input},
      // Recording a scale onto itself changes nothing, so it may be the output's own.
      {"scale", &operands.scale,
       operands.scale.data == tensor_scale_of(quantized) ? Role::reusable_input : Role::input},
      {out_name, &operands.out, Role::output},
      {"residual_out", &operands.residual_out, Role::output},
      {"data", &quantized.data, Role::output},
      {"scales", &quantized.scales, Role::output},
      {"global_scale", &quantized.global_scale, Role::output},
      {"workspace", &workspace, Role::output},
  };
  pass.in_place = check_placement(views, operands.x.device);

  bind_slots(
      pass,
      {&operands.x, &second, &operands.weight, &operands.bias, &quantized.data, &operands.out, &operands.residual_out},
      operands.x.shape);
  RowArguments& arguments = pass.arguments;
  if (recipe.norm) arguments.eps = recipe.norm->eps;
  if (recipe.rotation) bind_rotation(arguments, *recipe.rotation, pass.stages.rotation);
  arguments.scales = static_cast<u8*>(quantized.scales.data);
  arguments.scale_in = static_cast<const u8*>(operands.scale.data);
  arguments.scale_value = operands.scale_value.value_or(0);
  arguments.scale_out = static_cast<float*>(tensor_scale_of(quantized));
  arguments.amax = static_cast<int*>(workspace.data);
  return pass;
}

RowPass plan_dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out) {
  RowPass pass{};
  check_floating("out", out.dtype);
  pass.stages.task = Task::dequantize;
  pass.stages.width = checked_width("out", out.shape);
  pass.stages.result = out.dtype;
  pass.stages.quantizer = quantizer_of(format.resolved());
  check_quantized(quantized, quantized_specs(format, out.shape));
  const NamedView views[] = {
      {"data", &quantized.data, Role::input},
      {"scales", &quantized.scales, Role::input},
      {"global_scale", &quantized.global_scale, Role::input},
      {"out", &out, Role::output},
  };
  check_placement(views, quantized.data.device);

  SlotViews slots{};
  slots[kCodes] = &quantized.data;
  slots[kResult] = &out;
  bind_slots(pass, slots, out.shape);
  pass.arguments.scales = static_cast<u8*>(quantized.scales.data);
  if (has_tensor_scale(format.kind)) {
    pass.stages.scale_source = ScaleSource::tensor;
    pass.stages.given_scale = DType::float32;
    pass.arguments.scale_in = static_cast<const u8*>(tensor_scale_of(quantized));
  }
  return pass;
}

RowPass measuring_pass(RowPass pass) {
  pass.stages.task = Task::measure;
  pass.stages.quantizer = {};
  pass.stages.scale_source = ScaleSource::none;
  for (const Slot slot : {kCodes, kResult, kSum}) pass.stages.type[slot] = DType::none;
  return pass;
}

}  // namespace preamp::plan
