// Checks a forward call, or one that dequantizes.
#include <cmath>

#include "src/plan/checks.h"
#include "src/plan/overlap.h"
#include "src/plan/recipe.h"
#include "src/plan/rotation.h"

namespace preamp::plan {
namespace {

Quantizer quantizer_of(const Format& resolved) {
  return {resolved.kind, resolved.element, resolved.layout, resolved.scale_rounding};
}

void add_tensor_scale(Stages& stages, const Operands& operands) {
  const bool wanted = has_tensor_scale(stages.quantizer.format);
  if (!operands.scale && !operands.scale_value) {
    if (wanted) stages.scale_source = ScaleSource::measured;
    return;
  }
  if (!wanted) fail("scale must be left out unless the format is fp8_tensor or nvfp4; it is ", stages.quantizer.format);
  if (operands.scale && operands.scale_value) fail("scale must be a value or a tensor, got both");
  if (stages.quantizer.rounding != ScaleRounding::standard) {
    fail("scale_rounding must be left out when scale is given, got ", stages.quantizer.rounding);
  }
  if (operands.scale_value) {
    const float value = *operands.scale_value;
    if (!std::isfinite(value) || value <= 0) fail("scale must be positive and finite in float32, got ", value);
    stages.scale_source = ScaleSource::value;
  } else {
    if (operands.scale.dtype == DType::float64) fail<TypeError>("scale must have at most 32 bits, got float64");
    check_floating("scale", operands.scale.dtype);
    if (operands.scale.shape.product() != 1) fail("scale must have one element, got shape ", operands.scale.shape);
    stages.scale_source = ScaleSource::tensor;
    stages.given_scale = operands.scale.dtype;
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
  add_rotation(call, recipe, operands.rotation_matrix);
  if (recipe.format) stages.quantizer = quantizer_of(*recipe.format);
  add_tensor_scale(stages, operands);
  choose_back_end(call, recipe.backend);
  return call;
}

OutputSpecs outputs_of(const Recipe& recipe, const Call& call) {
  const Stages& stages = call.pass.stages;
  const Dims& shape = call.input->shape;
  OutputSpecs specs = recipe.format ? quantized_specs(*recipe.format, shape) : OutputSpecs{};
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
  const QuantizedView& quantized = operands.quantized;
  const std::string_view out_name = recipe.format ? "unquantized" : "out";
  if (operands.out || !recipe.format) check_matches(out_name, operands.out, specs.out);
  check_matches("residual_out", operands.residual_out, specs.residual_out);
  check_quantized(quantized, specs);
  check_statistic("mean", operands.mean, call);
  check_statistic("inverse_rms", operands.inverse_rms, call);
  // Recording a scale onto itself changes nothing, so it may be the output's own.
  const bool own_scale = operands.scale && operands.scale.data == tensor_scale_of(quantized);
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
      {"scale", &operands.scale, own_scale ? Role::reusable_input : Role::input},
      {out_name, &operands.out, Role::reusing_output},
      {"residual_out", &operands.residual_out, Role::reusing_output},
      {"data", &quantized.data, Role::output},
      {"scales", &quantized.scales, own_scale ? Role::reusing_output : Role::output},
      {"global_scale", &quantized.global_scale, own_scale ? Role::reusing_output : Role::output},
      {"mean", &operands.mean, Role::output},
      {"inverse_rms", &operands.inverse_rms, Role::output},
      {"workspace", &launch.workspace, Role::output},
  };
  call.pass.in_place = check_placement(views, operands.x.device);

  call.put(kResult, operands.out);
  call.put(kSum, operands.residual_out);
  call.put(kCodes, quantized.data);
  call.put(kMean, operands.mean);
  call.put(kInverseRms, operands.inverse_rms);
  RowArguments& arguments = call.pass.arguments;
  arguments.scales = static_cast<u8*>(quantized.scales.data);
  arguments.scale_in = static_cast<const u8*>(operands.scale.data);
  arguments.scale_value = operands.scale_value.value_or(0);
  arguments.scale_out = static_cast<float*>(tensor_scale_of(quantized));
  return call;
}

Call check_dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out) {
  Call call = start_call({}, "out", out);
  Stages& stages = call.pass.stages;
  stages.task = Task::dequantize;
  stages.result = out.dtype;
  stages.quantizer = quantizer_of(format.resolved());
  check_quantized(quantized, quantized_specs(format, out.shape));
  const NamedView views[] = {
      {"data", &quantized.data, Role::input},
      {"scales", &quantized.scales, Role::input},
      {"global_scale", &quantized.global_scale, Role::input},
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
