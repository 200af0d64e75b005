// Quantizing is defined in float32, so it follows the same rules for scales as the other back ends.
#pragma once

#include "kernels/reference/values.h"

namespace preamp::reference {

/// Finite values stay finite.
PREAMP_INLINE float narrowed(double value) {
  return static_cast<float>(value - value == 0 ? at_least(at_most(value, double{kLargestFloat}), -double{kLargestFloat})
                                               : value);
}

/// The scales of one row.
struct Scales {
  const RowPass& pass;
  i64 scale_row;

  PREAMP_INLINE static Scales of(const Row& row) {
    return {row.pass, scale_row_of(row.pass.stages, row.pass.arguments, row.index)};
  }

  [[nodiscard]] PREAMP_INLINE u8* address(u32 block) const {
    const Quantizer quantizer = pass.stages.quantizer;
    const i64 index =
        scale_row_offset(quantizer.layout, scale_row, blocks_per_row(quantizer.format, pass.stages.width)) +
        scale_block_offset(quantizer.layout, block, pass.arguments.scale_rows);
    return pass.arguments.scales + index * item_bytes(scale_type(quantizer));
  }

  PREAMP_INLINE void write(u32 block, int code) const {
    write_code(scale_type(pass.stages.quantizer), address(block), code);
  }

  PREAMP_INLINE void zero_from(int first) const {
    const Quantizer quantizer = pass.stages.quantizer;
    const int end = padded_blocks(quantizer.layout, blocks_per_row(quantizer.format, pass.stages.width));
    for (int block = first; block < end; ++block) write(block, 0);
  }
};

/// The bits of the largest magnitude among every `step`-th value from `begin` to `end`.
PREAMP_INLINE int amax_of(const double* values, int begin, int end, int step) {
  int amax = 0;
  for (int column = begin; column < end; column += step)
    amax = at_least(amax, magnitude_bits(narrowed(values[column])));
  return amax;
}

/// The same of a square block. No stage comes before one, so it is the input's.
PREAMP_INLINE int amax_of_square(const Row& row, int begin, int end) {
  const int height = block_length(row.pass.stages.quantizer.format);
  const i64 top = row.index / height * height;
  const i64 bottom = at_most(top + height, valid_rows(row.pass.stages, row.pass.arguments));
  int amax = 0;
  for (Row other{row.pass, top}; other.index < bottom; ++other.index) {
    for (int column = begin; column < end; ++column)
      amax = at_least(amax, magnitude_bits(narrowed(other.read(kInput, column))));
  }
  return amax;
}

PREAMP_INLINE void write_codes(const Row& row, const double* values, int begin, int end, float multiplier) {
  const Stages& stages = row.pass.stages;
  const auto code_of = [&](int column) {
    const float value = narrowed(values[column]);
    if (keeps_nan_codes(stages)) return encode_any(stages.quantizer.element, (value + value * 0.F) * multiplier);
    if (multiplier != multiplier) return 0;
    if (stages.stochastic == 0) return encode_any(stages.quantizer.element, value * multiplier);
    const RandomWords words = random_words(random_stream(stages, row.pass.arguments), row.index, column);
    return round_randomly(value, multiplier, noise_of(words, column));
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
  const Scales scales = Scales::of(row);
  const bool writes = row.index % scale_height(quantizer) == 0;
  float shared = tensor_scale(stages, read_tensor_scale(row.pass)).multiplier;
  if (scales_rows(quantizer.format)) {
    const auto amax = static_cast<int>(Team::largest(amax_of(values, Team::member(), stages.width, Team::size())));
    const Scale<float> scale = group_scale<SoftwareE4m3>(quantizer, from_bits(amax), 1.F);
    if (Team::member() == 0) scales.write(0, scale.code);
    shared = scale.multiplier;
  }
  const bool in_blocks = block_length(quantizer.format) != 0;
  const int length = in_blocks ? block_length(quantizer.format) : kChunk;
  for (int begin = Team::member() * length; begin < stages.width; begin += Team::size() * length) {
    const int end = at_most(begin + length, stages.width);
    Scale<float> scale{0, shared};
    if (in_blocks) {
      const int amax = quantizer.square != 0 ? amax_of_square(row, begin, end) : amax_of(values, begin, end, 1);
      scale = group_scale<SoftwareE4m3>(quantizer, from_bits(amax), shared);
      if (writes) scales.write(begin / length, scale.code);
    }
    write_codes(row, values, begin, end, scale.multiplier);
  }
  if (Team::member() == 0 && writes) scales.zero_from(blocks_per_row(quantizer.format, stages.width));
}

PREAMP_INLINE double dequantize(const Row& row, u32 column) {
  const Quantizer quantizer = row.pass.stages.quantizer;
  const u32 per_item = elements_per_item(quantizer.element);
  const int byte = *row.address(kCodes, column / per_item);
  double value = decode_any(quantizer.element, per_item == 1 ? byte : byte >> column % 2 * 4 & 0xf);
  if (quantizer.format != FormatKind::fp8_tensor) {
    value *= read_value(scale_type(quantizer), Scales::of(row).address(block_of(quantizer.format, column)));
  }
  return value * read_tensor_scale(row.pass);
}

}  // namespace preamp::reference
