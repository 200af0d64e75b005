// The options that each format has, and the tensors that hold it.
#include "numerics/elements.h"
#include "numerics/layouts.h"
#include "src/plan/checks.h"

namespace preamp {
namespace {

DType own_element(FormatKind kind) {
  if (kind == FormatKind::mxfp4 || kind == FormatKind::nvfp4) return DType::float4_e2m1x2;
  return kind == FormatKind::int8_row ? DType::int8 : DType::float8_e4m3;
}

ScaleLayout gemm_layout(FormatKind kind) {
  if (block_length(kind) == 0) return ScaleLayout::linear;
  return kind == FormatKind::fp8_1x128 ? ScaleLayout::column_major : ScaleLayout::swizzled_128x4;
}

Dims scale_shape(const Format& format, std::int64_t rows, int width) {
  if (format.kind == FormatKind::fp8_tensor) return {};
  const int blocks = padded_blocks(format.layout, blocks_per_row(format.kind, width));
  const std::int64_t all_rows = padded_rows(format.layout, rows);
  if (format.layout == ScaleLayout::swizzled_128x4) return {all_rows * blocks};
  return format.layout == ScaleLayout::column_major ? Dims{blocks, all_rows} : Dims{all_rows, blocks};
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
  if (layout == ScaleLayout::gemm) format.layout = gemm_layout(kind);
  if (format.layout != gemm_layout(kind) && layout != ScaleLayout::linear) {
    fail("layout of ", kind, " must be linear or gemm (", gemm_layout(kind), "), got ", layout);
  }
  if (scale_rounding == ScaleRounding::standard) {
    if (scale_type(kind) == DType::float8_e8m0) format.scale_rounding = ScaleRounding::ceil;
  } else if (kind == FormatKind::int8_row || kind == FormatKind::nvfp4) {
    fail("scale_rounding must be left out for ", kind, ", whose scales are not powers of two; got ", scale_rounding);
  }
  return format;
}

OutputSpecs quantized_specs(const Format& format, const Dims& shape) {
  const Format resolved = format.resolved();
  plan::check_shape("x", shape);
  const auto columns = plan::Axes::last_of(shape);
  const int width = plan::checked_width("x", shape, columns);
  const int per_item = elements_per_item(resolved.element);
  if (width % per_item != 0) fail("x must have an even width for ", format.kind, ", got shape ", shape);

  OutputSpecs specs;
  specs.data = {resolved.element, shape};
  specs.data.shape[shape.rank() - 1] = width / per_item;
  specs.scales = {scale_type(format.kind), scale_shape(resolved, (~columns).count_in(shape), width)};
  if (format.kind == FormatKind::nvfp4) specs.global_scale = {DType::float32, {}};
  return specs;
}

}  // namespace preamp
