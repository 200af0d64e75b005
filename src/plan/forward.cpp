// Checks a forward call, or one that dequantizes.
#include "src/plan/checks.h"
#include "src/plan/quantizer.h"
#include "src/plan/recipe.h"
#include "src/plan/rotation.h"

namespace preamp::plan {

Call check_inputs(const Recipe& recipe, const Operands& operands) {
  Call call = start_call(recipe, input_name(recipe), operands.x);
  Stages& stages = call.pass.stages;
  const auto has_residual = static_cast<bool>(operands.residual);
  call.put(kInput, operands.x);
  stages.combined = operands.x.dtype;
  add_gate(call, recipe, operands, has_residual);
  if (has_residual) {
    check_like_input("residual", operands.residual, call);
    call.put(kSecond, operands.residual);
    stages.combined = operands.residual.dtype;
  }
  add_norm(call, recipe, operands, has_residual);
  stages.result = stages.combined;
  if (recipe.norm) {
    if (!recipe.gate) stages.result = operands.x.dtype;
    if (recipe.norm->round_before_weight) stages.normalized = stages.result;
    if (recipe.norm->dtype != DType::none) stages.result = recipe.norm->dtype;
  }
  add_rotation(call, recipe.rotation, operands.rotation_matrix);
  add_row_limits(call, operands.valid_rows, operands.group_offsets);
  add_quantizer(call, recipe, QuantizerOperands(operands));
  choose_back_end(call, recipe.backend);
  return call;
}

OutputSpecs outputs_of(const Recipe& recipe, const Call& call) {
  const Stages& stages = call.pass.stages;
  const Dims& shape = call.input->shape;
  OutputSpecs specs = recipe_specs(recipe, call.input->shape, call.pass.arguments.group_count);
  specs.out = {stages.result, shape};
  if (stages.gate == Activation::none && stages.has(kSecond)) specs.residual_out = {stages.combined, shape};
  if (recipe.norm) {
    specs.statistics = {call.pass.reference ? DType::float64 : DType::float32, (~call.columns).kept_in(shape)};
  }
  return specs;
}

Call check_forward(const Recipe& recipe, const Operands& operands, const Launch& launch) {
  Call call = check_inputs(recipe, operands);
  const OutputSpecs specs = outputs_of(recipe, call);
  const std::string_view out_name = recipe.format ? "unquantized" : "out";
  if (operands.out || !recipe.format) check_matches(out_name, operands.out, specs.out);
  check_matches("residual_out", operands.residual_out, specs.residual_out);
  const std::array of_quantizer = bind_quantizer(call, specs, QuantizerOperands(operands));
  check_statistic("mean", operands.mean, call);
  check_statistic("inverse_rms", operands.inverse_rms, call);
  const NamedView views[] = {
      {input_name(recipe), &operands.x, Role::reusable_input},
      {"up", &operands.up, Role::reusable_input},
      {"residual", &operands.residual, Role::reusable_input},
      {"weight", &operands.weight, Role::input},
      {"bias", &operands.bias, Role::input},
      {"gate", &operands.gate, Role::input},
      {"residual_gate", &operands.residual_gate, Role::input},
      {"ada_scale", &operands.ada_scale, Role::input},
      {"ada_shift", &operands.ada_shift, Role::input},
      {"rotation", &operands.rotation_matrix, Role::input},
      {"valid_rows", &operands.valid_rows, Role::input},
      {"group_offsets", &operands.group_offsets, Role::input},
      {out_name, &operands.out, Role::reusing_output},
      {"residual_out", &operands.residual_out, Role::reusing_output},
      {"mean", &operands.mean, Role::output},
      {"inverse_rms", &operands.inverse_rms, Role::output},
      {"workspace", &launch.workspace, Role::output},
  };
  call.pass.in_place = check_placement(views, operands.x.device, of_quantizer);

  call.put(kResult, operands.out);
  call.put(kSum, operands.residual_out);
  call.put(kMean, operands.mean);
  call.put(kInverseRms, operands.inverse_rms);
  return call;
}

Call check_dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out) {
  Call call = start_call({}, "out", out);
  Stages& stages = call.pass.stages;
  stages.task = Task::dequantize;
  stages.result = out.dtype;
  stages.quantizer = quantizer_of(format.resolved());
  add_row_limits(call, {}, quantized.group_offsets);
  check_quantized(quantized, quantized_specs(format, out.shape, call.pass.arguments.group_count));
  const NamedView views[] = {
      {"data", &quantized.data, Role::input},
      {"scales", &quantized.scales, Role::input},
      {"global_scale", &quantized.global_scale, Role::input},
      {"group_offsets", &quantized.group_offsets, Role::input},
      {"out", &out, Role::output},
  };
  check_placement(views, quantized.data.device);

  call.put(kCodes, quantized.data);
  call.put(kResult, out);
  call.pass.arguments.scales = static_cast<u8*>(quantized.scales.data);
  if (has_tensor_scale(format.kind)) {
    stages.scale_source = ScaleSource::tensor;
    stages.given_scale = DType::float32;
    call.pass.arguments.scale_in = static_cast<const u8*>(tensor_scale_of(quantized));
  }
  choose_back_end(call, Backend::fast);
  return call;
}

}  // namespace preamp::plan
