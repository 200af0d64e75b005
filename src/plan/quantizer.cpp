#include "src/plan/quantizer.h"

#include <bit>
#include <cmath>

#include "kernels/row_config.h"
#include "src/plan/checks.h"
#include "src/plan/rotation.h"

namespace preamp::plan {
namespace {

constexpr std::int64_t kMostGroups = 1 << 16;

void add_tensor_scale(Stages& stages, const QuantizerOperands& operands) {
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

void add_column_copy(Call& call, const Recipe& recipe, const Columnwise& columnwise) {
  if (call.pass.stages.grouped != 0) fail("group_offsets must be left out of a call with a column-wise copy");
  const Dims shape = columnwise_shape(recipe, call.input->shape);
  ColumnArguments& columns = call.pass.arguments.columns;
  call.pass.stages.copies_columns = 1;
  call.columnwise = &columnwise;
  columns.width = static_cast<int>(shape[1]);
  if (!columnwise.rotation) return;
  const TensorView copy{{DType::float32, shape}};
  Call rotated{.input = &copy};
  add_rotation(rotated, columnwise.rotation, {});
  call.pass.stages.column_rotation = rotated.pass.stages.rotation;
  columns.gain = rotated.pass.arguments.gain;
}

}  // namespace

Quantizer quantizer_of(const Format& resolved) {
  return {resolved.kind, resolved.element, resolved.layout, resolved.scale_rounding,
          static_cast<int>(resolved.square_blocks)};
}

void check_columnwise(const Recipe& recipe) {
  if (!recipe.columnwise) return;
  if (!recipe.format) fail("columnwise must be left out of a call that does not quantize");
  if (scales_rows(recipe.format->kind))
    fail("columnwise must be left out for ", recipe.format->kind, ", whose scales would span whole columns");
  const std::optional<Rotation>& rotation = recipe.columnwise->rotation;
  if (!rotation) return;
  check_rotation(*rotation);
  const std::int64_t block = rotation->block.value_or(0);
  if (block < kBandRows || block > kTileSide || !std::has_single_bit(static_cast<u64>(block)) || rotation->inverse) {
    fail("columnwise must rotate forwards, in blocks of 16, 32, 64 or 128; got ",
         rotation->block ? std::to_string(block) : "the whole column");
  }
}

void add_quantizer(Call& call, const Recipe& recipe, const QuantizerOperands& operands) {
  Stages& stages = call.pass.stages;
  if (recipe.format) stages.quantizer = quantizer_of(*recipe.format);
  add_tensor_scale(stages, operands);
  if (operands.amax) check_matches("amax", operands.amax, {DType::float32, {}});
  stages.folds_amax = static_cast<int>(static_cast<bool>(operands.amax));
  if (operands.random_state) {
    if (stages.quantizer.element != DType::float4_e2m1x2)
      fail("random_state must be left out unless the format is mxfp4 or nvfp4; it is ", stages.quantizer.format);
    check_matches("random_state", operands.random_state, {DType::int64, {2}});
    check_contiguous("random_state", operands.random_state);
    stages.stochastic = 1;
  }
  if (stages.grouped != 0 && !recipe.format) fail("group_offsets must be left out of a call that does not quantize");
  if (recipe.columnwise) add_column_copy(call, recipe, *recipe.columnwise);
}

int checked_groups(const TensorView& group_offsets) {
  if (!group_offsets) return 0;
  if (group_offsets.dtype != DType::int32) fail<TypeError>("group_offsets must be int32, got ", group_offsets.dtype);
  if (group_offsets.shape.rank() != 1 || group_offsets.shape[0] < 1 || group_offsets.shape[0] > kMostGroups)
    fail("group_offsets must be a vector of 1 to ", kMostGroups, " ends of groups, got shape ", group_offsets.shape);
  check_contiguous("group_offsets", group_offsets);
  return static_cast<int>(group_offsets.shape[0]);
}

void add_row_limits(Call& call, const TensorView& valid_rows, const TensorView& group_offsets) {
  RowArguments& arguments = call.pass.arguments;
  if (!valid_rows && !group_offsets) return;
  if (call.columns != Axes::last_of(call.input->shape))
    fail(valid_rows ? "valid_rows" : "group_offsets", " must be left out of a norm over any axes but the last");
  if (valid_rows) check_matches("valid_rows", valid_rows, {DType::int32, {}});
  arguments.valid_rows = static_cast<const int*>(valid_rows.data);
  arguments.group_count = checked_groups(group_offsets);
  arguments.group_ends = static_cast<const int*>(group_offsets.data);
  arguments.rows_per_valid = 1;
  call.pass.stages.counts_rows = static_cast<int>(static_cast<bool>(valid_rows));
  call.pass.stages.grouped = static_cast<int>(arguments.group_count != 0);
}

Dims shape_of(const Format& format, const QuantizedView& quantized) {
  check_shape("data", quantized.data.shape);
  Dims shape = quantized.data.shape;
  shape[shape.rank() - 1] *= elements_per_item(format.resolved().element);
  return shape;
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

std::array<NamedView, 9> bind_quantizer(Call& call, const OutputSpecs& specs, const QuantizerOperands& operands) {
  const QuantizedView& quantized = operands.quantized;
  const QuantizedView& copy = operands.columnwise;
  check_quantized(quantized, specs);
  check_matches("the column-wise data", copy.data, specs.columnwise_data);
  check_matches("the column-wise scales", copy.scales, specs.columnwise_scales);
  check_matches("the column-wise global_scale", copy.global_scale,
                specs.columnwise_data ? specs.global_scale : TensorSpec{});
  check_contiguous("the column-wise scales", copy.scales);

  RowArguments& arguments = call.pass.arguments;
  call.put(kCodes, quantized.data);
  arguments.scales = static_cast<u8*>(quantized.scales.data);
  arguments.scale_in = static_cast<const u8*>(operands.scale.data);
  arguments.scale_value = operands.scale_value.value_or(0);
  arguments.scale_out = static_cast<float*>(tensor_scale_of(quantized));
  arguments.amax = static_cast<int*>(operands.amax.data);
  arguments.random = static_cast<RandomState*>(operands.random_state.data);
  call.scale_bytes = specs.scales.bytes();
  if (copy.data) {
    call.column_codes = &copy.data;
    arguments.columns.data = static_cast<u8*>(copy.data.data);
    arguments.columns.row_stride = copy.data.strides[0];
    arguments.columns.column_stride = copy.data.strides[1];
    arguments.columns.scales = static_cast<u8*>(copy.scales.data);
    arguments.columns.scale_out = static_cast<float*>(tensor_scale_of(copy));
  }
  // Recording a scale onto itself changes nothing, so it may be the output's own.
  const bool own_scale = operands.scale && operands.scale.data == tensor_scale_of(quantized);
  const Role recorded = own_scale ? Role::reusing_output : Role::output;
  return {{{"scale", &operands.scale, own_scale ? Role::reusable_input : Role::input},
           {"amax", &operands.amax, Role::output},
           {"random_state", &operands.random_state, Role::output},
           {"data", &quantized.data, Role::output},
           {"scales", &quantized.scales, recorded},
           {"global_scale", &quantized.global_scale, recorded},
           {"the column-wise data", &copy.data, Role::output},
           {"the column-wise scales", &copy.scales, Role::output},
           {"the column-wise global_scale", &copy.global_scale, Role::output}}};
}

}  // namespace preamp::plan
