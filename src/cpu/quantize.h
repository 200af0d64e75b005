// The last stage, and its inverse.
#pragma once

#include "src/cpu/row_io.h"

namespace preamp::cpu::PREAMP_ISA {

PREAMP_INLINE Ints larger(Ints a, Ints b) { return a > b ? a : b; }

/// For each lane, the bits of its largest magnitude in columns [begin, end).
PREAMP_INLINE Ints peaks_of(const RowBuffer& row, i64 begin, i64 end) {
  Ints peaks = magnitude_bits(row(begin));
  _Pragma("GCC unroll 8") for (i64 column = begin + kLanes; column < end; column += kLanes) {
    peaks = larger(peaks, magnitude_bits(row(column)));
  }
  return peaks;
}

template <int kApart = kLanes / 2>
PREAMP_INLINE Ints largest_lane(Ints values) {
  if constexpr (kApart == 0) {
    return values;
  } else {
    return largest_lane<kApart / 2>(larger(values, shuffle(values, values, [](int lane) { return lane ^ kApart; })));
  }
}

PREAMP_INLINE int amax_of(const RowBuffer& row) {
  return row.padded == 0 ? 0 : largest_lane(peaks_of(row, 0, row.padded))[0];
}

/// The largest magnitudes of kCount blocks from `first` on, each spread over kLanes / kCount lanes.
template <int kLength, int kCount = kLanes>
PREAMP_INLINE Ints block_maxima(const RowBuffer& row, i64 first) {
  if (first * kLength >= row.padded) return Ints{};
  if constexpr (kCount == 1) {
    return peaks_of(row, first * kLength, (first + 1) * kLength);
  } else {
    const Ints a = block_maxima<kLength, kCount / 2>(row, first);
    const Ints b = block_maxima<kLength, kCount / 2>(row, first + kCount / 2);
    return larger(shuffle(a, b, [](int lane) { return 2 * lane; }),
                  shuffle(a, b, [](int lane) { return 2 * lane + 1; }));
  }
}

/// The scales of one row.
class RowScales {
 public:
  RowScales(const RowPass& pass, i64 scale_row)
      : layout_(pass.stages.quantizer.layout),
        item_(item_bytes(scale_type(pass.stages.quantizer))),
        blocks_(blocks_per_row(pass.stages.quantizer.format, pass.stages.width)),
        rows_(pass.arguments.scale_rows),
        start_(pass.arguments.scales + scale_row_offset(layout_, scale_row, blocks_) * item_) {}

  [[nodiscard]] int blocks() const { return blocks_; }

  /// The scales from block `first` on, and zeros past the last.
  [[nodiscard]] PREAMP_INLINE Ints read(int first) const {
    u8 bytes[sizeof(Ints)] = {};
    move<false>(bytes, first, at_most(blocks_ - first, kLanes));
    return item_ == 1 ? load_codes<8>(bytes) : load<Ints>(bytes);
  }

  /// Writes the scales from block `first` on, and zeros for any padding blocks among them.
  PREAMP_INLINE void write(int first, Ints codes) const {
    const Ints block = first + lane_indices();
    const int count = at_least(at_most(padded_blocks(layout_, blocks_) - first, kLanes), 0);
    u8 bytes[sizeof(Ints)] = {};
    codes = block < blocks_ ? codes : Ints{};
    item_ == 1 ? store_codes<8>(bytes, codes) : store(bytes, codes);
    move<true>(bytes, first, count);
  }

  void zero_row() const {
    for (int first = 0; first < blocks_; first += kLanes) write(first, Ints{});
  }

 private:
  [[nodiscard]] u8* address(int block) const { return start_ + scale_block_offset(layout_, block, rows_) * item_; }

  template <bool kWrites>
  PREAMP_INLINE void move(u8* bytes, int first, int count) const {
    const auto copy = [](u8* own, u8* stored, std::size_t size) {
      std::memcpy(kWrites ? stored : own, kWrites ? own : stored, size);
    };
    // Four bytes are adjacent in every layout, but a linear row of one-byte scales may end sooner.
    const int whole = count * item_ / 4;
    for (int word = 0; word < whole; ++word) copy(bytes + 4L * word, address(first + word * (item_ == 1 ? 4 : 1)), 4);
    for (int byte = 4 * whole; byte < count; ++byte) copy(bytes + byte, address(first + byte), 1);
  }

  ScaleLayout layout_;
  int item_;
  int blocks_;
  i64 rows_;
  u8* start_;
};

/// Shifts a column to the index of its scale.
inline int block_shift(FormatKind format) {
  return block_length(format) == 0 ? 31 : __builtin_ctz(block_length(format));
}

template <FormatKind kFormat>
void scale_groups(float* multipliers, Quantizer quantizer, const RowBuffer row, const RowScales scales, bool writes,
                  float global) {
  quantizer.format = kFormat;
  for (int first = 0; first < scales.blocks(); first += kLanes) {
    Ints amax;
    if constexpr (scales_rows(kFormat)) {
      amax = splat<Ints>(amax_of(row));
    } else {
      amax = block_maxima<block_length(kFormat)>(row, first);
    }
    const Scale<Floats> scale = group_scale<SoftwareE4m3>(quantizer, from_bits<Floats>(amax), global);
    store(multipliers + first, scale.multiplier);
    if (writes) scales.write(first, scale.code);
  }
}

/// The noise of the 64 elements from a multiple of that.
inline void draw_noise(int* noise, u64 stream, i64 row, u32 first) {
  for (u32 run = 0; run < kRandomPairDistance; run += kChunk) {
    const RandomWords words = random_words(stream, row, first + run);
    PREAMP_UNROLL
    for (u32 i = 0; i < 2 * kChunk; ++i) {
      const u32 at = run + i / kChunk * kRandomPairDistance + i % kChunk;
      noise[at] = noise_of(words, at - run);
    }
  }
}

inline void write_randomly(const RowPass& pass, i64 index, const RowBuffer row, const float* multipliers) {
  constexpr int kDrawn = 2 * kRandomPairDistance;
  const u64 stream = random_stream(pass.stages, pass.arguments);
  const int shift = block_shift(pass.stages.quantizer.format);
  int noise[kDrawn];
  for_each_vector<DType::float4_e2m1x2>(Destination(pass, kCodes, index), [&](i64 column, u8* memory) {
    if (column % kDrawn == 0) draw_noise(noise, stream, index, column);
    const auto multiplier = splat<Floats>(multipliers[column >> shift]);
    const Ints codes = round_randomly(row(column), multiplier, load<Ints>(noise + column % kDrawn));
    store_codes<4>(memory, multiplier == multiplier ? codes : Ints{});
  });
}

/// Stores the scales of a row, which come from `measured`, and gives the `multipliers` of its groups.
/// `tensor_multiplier` comes from the tensor-wide scale, for formats that have one.
inline void find_scales(const RowPass& pass, i64 index, const RowBuffer measured, float* multipliers,
                        float tensor_multiplier) {
  const Quantizer quantizer = pass.stages.quantizer;
  multipliers[0] = tensor_multiplier;
  with_constant<FormatKind::fp8_row, FormatKind::int8_row, FormatKind::fp8_1x128, FormatKind::mxfp8, FormatKind::mxfp4,
                FormatKind::nvfp4, FormatKind::fp8_128x128>(quantizer.format, [&]<FormatKind kFormat> {
    scale_groups<kFormat>(multipliers, quantizer, measured,
                          RowScales(pass, scale_row_of(pass.stages, pass.arguments, index)),
                          scale_height(quantizer) == 1 || index % scale_height(quantizer) == 0, tensor_multiplier);
  });
}

inline void write_codes(const RowPass& pass, i64 index, const RowBuffer row, const float* multipliers) {
  const Quantizer quantizer = pass.stages.quantizer;
  if (pass.stages.stochastic != 0) return write_randomly(pass, index, row, multipliers);
  const int shift = block_shift(quantizer.format);
  const bool keeps_nan = keeps_nan_codes(pass.stages);
  const Destination codes(pass, kCodes, index);
  with_element(quantizer.element, [&]<DType kElement> {
    if (keeps_nan) {
      // Adding x * 0 turns an infinity to NaN and changes nothing else.
      write_row<kElement>(codes, [=, multiplier = multipliers[0]](i64 column) {
        return (row(column) + row(column) * 0.F) * multiplier;
      });
    } else {
      write_row<kElement>(codes, [=](i64 column) {
        const auto multiplier = splat<Floats>(multipliers[column >> shift]);
        return multiplier == multiplier ? row(column) * multiplier : Floats{};
      });
    }
  });
}

/// `factors` is scratch.
inline void dequantize(const RowPass& pass, i64 index, const RowBuffer row, float* factors, float global) {
  const FormatKind format = pass.stages.quantizer.format;
  factors[0] = 1.F;
  if (format != FormatKind::fp8_tensor) {
    const RowScales scales(pass, scale_row_of(pass.stages, pass.arguments, index));
    with_constant<DType::float32, DType::float8_e8m0, DType::float8_e4m3>(
        scale_type(pass.stages.quantizer), [&]<DType kType> {
          for (int first = 0; first < scales.blocks(); first += kLanes)
            store(factors + first, decode<kType, Floats>(scales.read(first)));
        });
  }
  const int shift = block_shift(format);
  const Strip codes(pass, kCodes, index);
  with_element(codes.type, [&]<DType kElement> {
    read_row<kElement>(codes, [=](i64 column, Floats values) {
      store(row.values + column, values * factors[column >> shift] * global);
    });
  });
  write_floats(Destination(pass, kResult, index), row);
}

}  // namespace preamp::cpu::PREAMP_ISA
