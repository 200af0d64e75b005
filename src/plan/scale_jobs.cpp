#include "src/plan/scale_jobs.h"

#include <cmath>

#include "src/plan/checks.h"
#include "src/plan/quantizer.h"

namespace preamp {

std::int64_t swizzled_bytes(const Dims& shape) {
  constexpr ScaleLayout kLayout = ScaleLayout::swizzled_128x4;
  if (shape.rank() != 2)
    fail("scales must be a matrix, got shape ", shape, shape.rank() == 1 ? "; flat scales are swizzled already" : "");
  if (shape.product() > std::int64_t{1} << 40 || std::max(shape[0], shape[1]) > kMaxWidth)
    fail("scales must have at most 2^30 rows and columns, and 2^40 elements; got shape ", shape);
  return padded_rows(kLayout, shape[0]) * padded_blocks(kLayout, static_cast<int>(shape[1]));
}

namespace plan {
namespace {

void check_scale_bytes(const TensorView& view, const TensorView& first) {
  if (view.dtype != DType::float8_e8m0 && view.dtype != DType::float8_e4m3 && view.dtype != DType::uint8)
    fail<TypeError>("scales must be float8_e8m0fnu, float8_e4m3fn or uint8, got ", view.dtype);
  if (view.dtype != first.dtype)
    fail<TypeError>("scales must all have one dtype, got ", first.dtype, " and ", view.dtype);
}

void check_swizzled(const TensorView& swizzled, std::int64_t bytes) {
  if (swizzled.shape != Dims{bytes}) fail("swizzled scales must have shape ", Dims{bytes}, ", got ", swizzled.shape);
  check_contiguous("swizzled scales", swizzled);
}

ScaleBuffer buffer_of(const Format& resolved, const TensorView& scales, i64 rows, int width, int groups) {
  const Quantizer quantizer = quantizer_of(resolved);
  return {static_cast<u8*>(scales.data), quantizer, scale_rows(quantizer, rows, groups),
          blocks_per_row(resolved.kind, width)};
}

void check_relabelling(const Format& from, Format to) {
  to.layout = from.layout;
  if (to == from) return;
  if (to.kind != FormatKind::mxfp8 || block_length(from.kind) != 128 || to.element != from.element)
    fail("format must be ", from.kind, " in another layout, or mxfp8 from fp8_1x128 or fp8_128x128; got ", to.kind);
  if (from.scale_rounding == ScaleRounding::standard)
    fail("scales must be known to be powers of two to become mxfp8: quantize to ", from.kind, " with a scale_rounding");
}

}  // namespace

void for_each_swizzle_list(ScaleMatrices plain, std::span<const TensorView> swizzled, bool to_swizzled,
                           const std::function<void(const SwizzleList<>&)>& visit) {
  if (!to_swizzled && swizzled.size() != plain.size())
    fail("scales must have a shape for each of their ", swizzled.size(), " tensors, got ", plain.size());
  std::int64_t total = 0;
  for (std::size_t at = 0; at < plain.size(); ++at) {
    const TensorView& flat = swizzled[to_swizzled ? 0 : at];
    check_scale_bytes(plain[at], plain[0]);
    check_scale_bytes(flat, plain[0]);
    const std::int64_t bytes = swizzled_bytes(plain[at].shape);
    if (!to_swizzled) check_swizzled(flat, bytes);
    const NamedView views[] = {{"scales", to_swizzled ? &plain[at] : &flat, Role::input},
                               {"out", to_swizzled ? &flat : &plain[at], Role::output}};
    check_placement(views, plain[0].device);
    total += bytes;
  }
  if (to_swizzled) check_swizzled(swizzled[0], total);

  SwizzleList<> list;  // NOLINT(*-member-init): it is large, and filled as far as it is read
  list.count = 0;
  list.tiles = 0;
  i64 offset = 0;
  for (std::size_t at = 0; at < plain.size(); ++at) {
    const TensorView& matrix = plain[at];
    const auto tiles =
        static_cast<u32>(ceil_div<i64>(matrix.shape[0], kSwizzleSide) * ceil_div<i64>(matrix.shape[1], kSwizzleSide));
    if (tiles == 0) continue;
    if (list.count == kMostSwizzleJobs || list.tiles >= 1U << 30) {
      visit(list);
      list.count = 0;
      list.tiles = 0;
    }
    u8* const flat = static_cast<u8*>(swizzled[to_swizzled ? 0 : at].data) + (to_swizzled ? offset : 0);
    list.job[list.count++] = {static_cast<u8*>(matrix.data),          flat,
                              {matrix.strides[0], matrix.strides[1]}, static_cast<int>(matrix.shape[0]),
                              static_cast<int>(matrix.shape[1]),      list.tiles};
    list.tiles += tiles;
    offset += swizzled_bytes(matrix.shape);
  }
  if (list.count != 0) visit(list);
}

ConversionJob check_conversion(const Format& from, const QuantizedView& quantized, const Format& to,
                               const TensorView& scales) {
  const Format source = from.resolved();
  const Format target = to.resolved();
  check_relabelling(source, target);
  preamp::check_quantized(source, quantized);
  const Dims shape = shape_of(source, quantized);
  const int groups = checked_groups(quantized.group_offsets);
  check_matches("out", scales, quantized_specs(target, shape, groups).scales);
  check_contiguous("out", scales);
  const NamedView views[] = {{"scales", &quantized.scales, Role::input},
                             {"group_offsets", &quantized.group_offsets, Role::input},
                             {"out", &scales, Role::output}};
  check_placement(views, quantized.data.device);

  const i64 rows = source.kind == FormatKind::fp8_tensor ? 1 : (~Axes::last_of(shape)).count_in(shape);
  const auto width = static_cast<int>(shape.back());
  const ScaleBuffer written = buffer_of(target, scales, rows, width, groups);
  return {buffer_of(source, quantized.scales, rows, width, groups), written,
          groups != 0 ? rows : padded_rows(target.layout, written.rows),
          static_cast<const int*>(quantized.group_offsets.data), groups};
}

HistoryJob check_history(const ScaleUpdate& update, const TensorView& history, const TensorView& scales) {
  constexpr int kLargestMargin = 64;
  const Format format = update.format.resolved();
  if (!has_tensor_scale(format.kind)) fail("format must be fp8_tensor or nvfp4, got ", format.kind);
  if (std::abs(update.margin) > kLargestMargin) fail("margin must be between -64 and 64, got ", update.margin);
  if (history.dtype != DType::float32) fail<TypeError>("history must be float32, got ", history.dtype);
  const int rank = history.shape.rank();
  if (rank < 1 || rank > 2 || history.shape[0] < 1)
    fail("history must have shape [length] or [length, tensors], with a length of at least 1; got ", history.shape);
  check_matches("scale", scales, {DType::float32, rank == 2 ? Dims{history.shape[1]} : Dims{}});
  const NamedView views[] = {{"history", &history, Role::output}, {"scale", &scales, Role::output}};
  check_placement(views, history.device);
  return {static_cast<float*>(history.data),
          {history.strides[0], rank == 2 ? history.strides[1] : 0},
          history.shape[0],
          rank == 2 ? history.shape[1] : 1,
          static_cast<float*>(scales.data),
          rank == 2 ? scales.strides[0] : 0,
          quantizer_of(format),
          std::ldexp(1.F, -update.margin),
          static_cast<int>(update.most_recent)};
}

}  // namespace plan
}  // namespace preamp
