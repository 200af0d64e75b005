// Quantizing is defined in float32, so it follows the same rules for scales as the other back ends.
#pragma once

#include "kernels/reference/values.h"

namespace preamp::reference {

struct ScaleMath {
  PREAMP_INLINE static int to_e4m3(float value) { return encode<DType::float8_e4m3>(value); }
  PREAMP_INLINE static float from_e4m3(int code) { return decode<DType::float8_e4m3>(code); }
};

/// Finite values stay finite.
PREAMP_INLINE float narrowed(double value) {
  return static_cast<float>(value - value == 0 ? at_least(at_most(value, double{kLargestFloat}), -double{kLargestFloat})
                                               : value);
}

PREAMP_INLINE u8* scale_address(const Row& row, u32 block) {
  const Quantizer quantizer = row.pass.stages.quantizer;
  const i64 index =
      scale_row_offset(quantizer.layout, row.index, blocks_per_row(quantizer.format, row.pass.stages.width)) +
      scale_block_offset(quantizer.layout, block, row.pass.arguments.rows);
  return row.pass.arguments.scales + index * item_bytes(scale_type(quantizer.format));
}

PREAMP_INLINE void write_scale(const Row& row, u32 block, int code) {
  write_code(scale_type(row.pass.stages.quantizer.format), scale_address(row, block), code);
}

PREAMP_INLINE void zero_scales_from(const Row& row, int first) {
  const Quantizer quantizer = row.pass.stages.quantizer;
  const int end = padded_blocks(quantizer.layout, blocks_per_row(quantizer.format, row.pass.stages.width));
  for (int block = first; block < end; ++block) write_scale(row, block, 0);
}

/// The bits of the largest magnitude among every `step`-th value from `begin` to `end`.
PREAMP_INLINE int amax_of(const double* values, int begin, int end, int step) {
  int amax = 0;
  for (int column = begin; column < end; column += step)
    amax = at_least(amax, magnitude_bits(narrowed(values[column])));
  return amax;
}

PREAMP_INLINE void write_codes(const Row& row, const double* values, int begin, int end, float multiplier) {
  const Stages& stages = row.pass.stages;
  const auto code_of = [&](int column) {
    const float value = narrowed(values[column]);
    if (keeps_nan_codes(stages)) return encode_any(stages.quantizer.element, (value + value * 0.F) * multiplier);
    return multiplier == multiplier ? encode_any(stages.quantizer.element, value * multiplier) : 0;
  };
  const int per_item = elements_per_item(stages.quantizer.element);
  for (int column = begin; column < end; column += per_item) {
    *row.address(kCodes, column / per_item) =
        static_cast<u8>(per_item == 1 ? code_of(column) : code_of(column) | code_of(column + 1) << 4);
  }
}

template <class Team>
PREAMP_INLINE void quantize(const Row& row, const double* values) {
  const Stages& stages = row.pass.stages;
  const Quantizer quantizer = stages.quantizer;
  float shared = tensor_scale(stages, read_tensor_scale(row.pass)).multiplier;
  if (scales_rows(quantizer.format)) {
    const auto amax = static_cast<int>(Team::largest(amax_of(values, Team::member(), stages.width, Team::size())));
    const Scale<float> scale = group_scale<ScaleMath>(quantizer, from_bits(amax), 1.F);
    if (Team::member() == 0) write_scale(row, 0, scale.code);
    shared = scale.multiplier;
  }
  const bool in_blocks = block_length(quantizer.format) != 0;
  const int length = in_blocks ? block_length(quantizer.format) : kChunk;
  for (int begin = Team::member() * length; begin < stages.width; begin += Team::size() * length) {
    const int end = at_most(begin + length, stages.width);
    Scale<float> scale{0, shared};
    if (in_blocks) {
      scale = group_scale<ScaleMath>(quantizer, from_bits(amax_of(values, begin, end, 1)), shared);
      write_scale(row, begin / length, scale.code);
    }
    write_codes(row, values, begin, end, scale.multiplier);
  }
  if (Team::member() == 0) zero_scales_from(row, blocks_per_row(quantizer.format, stages.width));
}

PREAMP_INLINE double dequantize(const Row& row, u32 column) {
  const Quantizer quantizer = row.pass.stages.quantizer;
  const u32 per_item = elements_per_item(quantizer.element);
  const int byte = *row.address(kCodes, column / per_item);
  double value = decode_any(quantizer.element, per_item == 1 ? byte : byte >> column % 2 * 4 & 0xf);
  if (quantizer.format != FormatKind::fp8_tensor) {
    value *= read_value(scale_type(quantizer.format), scale_address(row, block_of(quantizer.format, column)));
  }
  return value * read_tensor_scale(row.pass);
}

}  // namespace preamp::reference
