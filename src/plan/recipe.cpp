#include "src/plan/recipe.h"

#include <bit>
#include <cmath>

#include "src/plan/checks.h"

namespace preamp::plan {
namespace {

void check_block(const Rotation& rotation, std::int64_t block) {
  if (block < 1 || block > kMaxRotation || !std::has_single_bit(static_cast<std::uint64_t>(block))) {
    fail("rotation must have a block size that is a power of two up to ", kMaxRotation, ", got ", block,
         rotation.block ? "" : " (the whole row)");
  }
  if (!rotation.signs.empty() && std::ssize(rotation.signs) != block) {
    fail("signs must have one entry for each of the block's ", block, " positions, got ", rotation.signs.size());
  }
}

void check_rotation(const Rotation& rotation) {
  if (rotation.block) check_block(rotation, *rotation.block);
  for (const int sign : rotation.signs) {
    if (sign != 1 && sign != -1) fail("signs must be +1 or -1, got ", sign);
  }
  if (rotation.gain && !(std::abs(*rotation.gain) >= 0x1p-100F && std::abs(*rotation.gain) <= 0x1p100F)) {
    fail("gain must have a magnitude between 2^-100 and 2^100, got ", *rotation.gain);
  }
}

void add_second_input(Stages& stages, const Recipe& recipe, const Operands& operands) {
  if (recipe.gate && operands.residual) fail("residual must be left out of a call that has a gate");
  if (!recipe.gate) check_matches("up", operands.up, {});
  const std::string_view name = recipe.gate ? "up" : "residual";
  const TensorView& second = recipe.gate ? operands.up : operands.residual;
  stages.combined = operands.x.dtype;
  if (!recipe.gate && !second) return;

  check_floating(name, second.dtype);
  check_matches(name, second, {second.dtype, operands.x.shape});
  stages.type[kSecond] = second.dtype;
  stages.gate = recipe.gate.value_or(Activation::none);
  stages.combined = recipe.gate && second.dtype != operands.x.dtype ? DType::float32 : second.dtype;
}

DType affine_type(std::string_view name, const TensorView& view, const Dims& shape) {
  if (!view) return DType::none;
  check_floating(name, view.dtype);
  const bool ranked = view.shape.rank() == 1 || view.shape.rank() == shape.rank();
  if (!ranked || view.shape.back() != shape.back() || row_count(view.shape) != 1) {
    fail(name, " must have shape [", shape.back(), "], or that with leading ones up to the rank of x; got ",
         view.shape);
  }
  return view.dtype;
}

void add_norm(Stages& stages, const std::optional<Norm>& norm, const Operands& operands) {
  stages.result = stages.combined;
  if (!norm) {
    check_matches("weight", operands.weight, {});
    check_matches("bias", operands.bias, {});
    return;
  }
  stages.norm = norm->kind;
  stages.type[kWeight] = affine_type("weight", operands.weight, operands.x.shape);
  stages.type[kBias] = affine_type("bias", operands.bias, operands.x.shape);
  stages.zero_centered = static_cast<int>(norm->zero_centered && operands.weight);
  if (operands.residual) stages.result = operands.x.dtype;
  if (norm->dtype != DType::none) stages.result = norm->dtype;
}

void add_rotation(Stages& stages, const Rotation& rotation) {
  const std::int64_t block = rotation.block.value_or(stages.width);
  if (!rotation.block) check_block(rotation, block);
  stages.rotation = static_cast<int>(block);
  if (stages.width % stages.rotation != 0) {
    fail("rotation must have a block size that divides the width, ", stages.width, "; got ", block);
  }
  stages.unit_gain = static_cast<int>(!rotation.gain);
  (rotation.inverse ? stages.signs_last : stages.signs_first) = static_cast<int>(!rotation.signs.empty());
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
    check_floating("scale", operands.scale.dtype);
    if (operands.scale.shape.product() != 1) fail("scale must have one element, got shape ", operands.scale.shape);
    stages.scale_source = ScaleSource::tensor;
    stages.given_scale = operands.scale.dtype;
  }
}

}  // namespace

Recipe checked_recipe(Recipe recipe) {
  if (recipe.gate == Activation::none) fail("gate must be an activation, got none");
  if (recipe.norm) {
    const Norm& norm = *recipe.norm;
    if (norm.kind == NormKind::none) fail("norm must have a kind, got none");
    if (!std::isfinite(norm.eps) || norm.eps < 0) fail("eps must be finite and at least 0, got ", norm.eps);
    if (norm.dtype != DType::none) check_floating("dtype", norm.dtype);
  }
  if (recipe.rotation) check_rotation(*recipe.rotation);
  if (recipe.format) recipe.format = recipe.format->resolved();
  return recipe;
}

std::string_view input_name(const Recipe& recipe) { return recipe.gate ? "gate" : "x"; }

Quantizer quantizer_of(const Format& resolved) {
  return {resolved.kind, resolved.element, resolved.layout, resolved.scale_rounding};
}

Stages stages_of(const Recipe& recipe, const Operands& operands) {
  Stages stages{};
  check_floating(input_name(recipe), operands.x.dtype);
  stages.type[kInput] = operands.x.dtype;
  stages.width = checked_width(input_name(recipe), operands.x.shape);
  add_second_input(stages, recipe, operands);
  add_norm(stages, recipe.norm, operands);
  if (recipe.rotation) add_rotation(stages, *recipe.rotation);
  if (recipe.format) stages.quantizer = quantizer_of(*recipe.format);
  add_tensor_scale(stages, operands);
  return stages;
}

OutputSpecs outputs_of(const Recipe& recipe, const Stages& stages, const Dims& shape) {
  OutputSpecs specs = recipe.format ? quantized_specs(*recipe.format, shape) : OutputSpecs{};
  specs.out = {stages.result, shape};
  if (!recipe.gate && stages.type[kSecond] != DType::none) specs.residual_out = {stages.combined, shape};
  if (stages.scale_source == ScaleSource::measured) specs.workspace = {DType::float32, {}};
  return specs;
}

}  // namespace preamp::plan
