// The options that each format has, and the tensors that hold it.
#include <algorithm>

#include "src/plan/checks.h"
#include "src/plan/quantizer.h"

namespace preamp {
namespace {

/// Those besides linear and the one that cuBLAS takes.
std::span<const ScaleLayout> other_layouts(FormatKind kind) {
  static constexpr ScaleLayout kOthers[] = {ScaleLayout::swizzled_8x4, ScaleLayout::packed_ue8m0};
  if (kind == FormatKind::fp8_1x128 || kind == FormatKind::fp8_128x128) return std::span(kOthers).last(1);
  if (kind == FormatKind::nvfp4) return std::span(kOthers).first(1);
  return std::span(kOthers).first(is_mx(kind) ? 2 : 0);
}

ScaleLayout resolved_layout(FormatKind kind, ScaleLayout layout) {
  const std::span others = other_layouts(kind);
  const ScaleLayout of_gemm = gemm_layout(kind);
  if (layout == ScaleLayout::gemm || layout == of_gemm) return of_gemm;
  if (layout != ScaleLayout::linear && std::ranges::find(others, layout) == others.end()) {
    std::string choices = "gemm, linear";
    if (of_gemm != ScaleLayout::linear) choices.append(", ").append(name_of(of_gemm));
    for (const ScaleLayout other : others) choices.append(", ").append(name_of(other));
    fail("layout of ", kind, " must be one of ", choices, "; got ", layout);
  }
  return layout;
}

TensorSpec scales_of(Quantizer quantizer, std::int64_t rows, int width, int groups) {
  const DType type = scale_type(quantizer);
  if (quantizer.format == FormatKind::fp8_tensor) return {type, {}};
  const int blocks = padded_blocks(quantizer.layout, blocks_per_row(quantizer.format, width));
  const std::int64_t all_rows = padded_rows(quantizer.layout, scale_rows(quantizer, rows, groups));
  switch (quantizer.layout) {
    case ScaleLayout::swizzled_128x4:
    case ScaleLayout::swizzled_8x4:
      return {type, {all_rows * blocks}};
    case ScaleLayout::column_major:
      return {type, {blocks, all_rows}};
    case ScaleLayout::packed_ue8m0:
      return {DType::int32, {blocks / 4, all_rows}};
    default:
      return {type, {all_rows, blocks}};
  }
}

}  // namespace

Format Format::resolved() const {
  if (kind == FormatKind::none) fail("format must have a kind, got none");
  Format format = *this;
  const DType own = own_element(kind);
  if (element == DType::none) format.element = own;
  if (format.element != own && (own != DType::float8_e4m3 || element != DType::float8_e5m2)) {
    fail("element of ", kind, " must be ", own, own == DType::float8_e4m3 ? " or float8_e5m2" : "", ", got ", element);
  }
  format.layout = resolved_layout(kind, layout);
  if (kind == FormatKind::fp8_128x128) format.square_blocks = true;
  if (square_blocks && kind != FormatKind::fp8_128x128 && kind != FormatKind::nvfp4)
    fail("square_blocks must be left out unless the format is nvfp4 or fp8_128x128; it is ", kind);
  if (scale_rounding == ScaleRounding::standard) {
    if (is_mx(kind) || format.layout == ScaleLayout::packed_ue8m0) format.scale_rounding = ScaleRounding::ceil;
  } else if (kind == FormatKind::int8_row || kind == FormatKind::nvfp4) {
    fail("scale_rounding must be left out for ", kind, ", whose scales are not powers of two; got ", scale_rounding);
  }
  return format;
}

OutputSpecs quantized_specs(const Format& format, const Dims& shape, int groups) {
  if (groups < 0) fail("groups must be at least 0, got ", groups);
  const Format resolved = format.resolved();
  if (groups != 0 && (block_length(format.kind) == 0 || resolved.square_blocks)) {
    fail("group_offsets must be left out unless scales cover blocks of one row; the format is ", format.kind,
         resolved.square_blocks ? ", in squares" : "");
  }
  plan::check_shape("x", shape);
  const auto columns = plan::Axes::last_of(shape);
  const int width = plan::checked_width("x", shape, columns);
  const int per_item = elements_per_item(resolved.element);
  if (width % per_item != 0) fail("x must have an even width for ", format.kind, ", got shape ", shape);

  OutputSpecs specs;
  specs.data = {resolved.element, shape};
  specs.data.shape[shape.rank() - 1] = width / per_item;
  specs.scales = scales_of(plan::quantizer_of(resolved), (~columns).count_in(shape), width, groups);
  if (format.kind == FormatKind::nvfp4) specs.global_scale = {DType::float32, {}};
  return specs;
}

OutputSpecs recipe_specs(const Recipe& recipe, const Dims& shape, int groups) {
  if (!recipe.format) return {};
  OutputSpecs specs = quantized_specs(*recipe.format, shape, groups);
  if (recipe.columnwise) {
    const OutputSpecs copy = quantized_specs(*recipe.format, columnwise_shape(recipe, shape));
    specs.columnwise_data = copy.data;
    specs.columnwise_scales = copy.scales;
  }
  return specs;
}

void check_quantized(const Format& format, const QuantizedView& quantized) {
  plan::check_quantized(quantized, quantized_specs(format, plan::shape_of(format, quantized),
                                                   plan::checked_groups(quantized.group_offsets)));
  const plan::NamedView views[] = {{"data", &quantized.data, plan::Role::input},
                                   {"scales", &quantized.scales, plan::Role::input},
                                   {"global_scale", &quantized.global_scale, plan::Role::input},
                                   {"group_offsets", &quantized.group_offsets, plan::Role::input}};
  plan::check_placement(views, quantized.data.device);
}

Dims columnwise_shape(const Recipe& recipe, const Dims& shape) {
  if (!recipe.columnwise || !recipe.format) fail("recipe must have a format and a column-wise copy");
  plan::check_columnwise(recipe);
  plan::check_shape("x", shape);
  const std::int64_t rows = (~plan::Axes::last_of(shape)).count_in(shape);
  if (rows > kMaxWidth) fail("x must have at most 2^30 rows for a column-wise copy, got ", rows);
  const Rotation* const rotation = recipe.columnwise->rotation ? &*recipe.columnwise->rotation : nullptr;
  const std::int64_t multiple =
      rotation != nullptr ? rotation->block.value_or(1) : elements_per_item(own_element(recipe.format->kind));
  return {shape.back(), round_up(rows, multiple)};
}

}  // namespace preamp
