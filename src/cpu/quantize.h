// The last stage, and its inverse.
#pragma once

#include "src/cpu/row_values.h"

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

/// The scales of `width` columns of a row. They begin at a multiple of four blocks.
class RowScales {
 public:
  PREAMP_INLINE RowScales(const RowPass& pass, i64 scale_row, int begin, int width) {
    const Quantizer quantizer = pass.stages.quantizer;
    item_ = item_bytes(scale_type(quantizer));
    blocks_ = blocks_per_row(quantizer.format, width);
    padded_ = padded_blocks(quantizer.layout, blocks_);
    pitch_ = scale_block_offset(quantizer.layout, item_ == 1 ? 4 : 1, pass.arguments.scale_rows) * item_;
    const i64 row = scale_row_offset(quantizer.layout, scale_row, blocks_per_row(quantizer.format, pass.stages.width));
    start_ = pass.arguments.scales + row * item_ + block_of(quantizer.format, begin) * item_ / 4 * pitch_;
  }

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
    const int count = at_least(at_most(padded_ - first, kLanes), 0);
    u8 bytes[sizeof(Ints)] = {};
    codes = block < blocks_ ? codes : Ints{};
    item_ == 1 ? store_codes<8>(bytes, codes) : store(bytes, codes);
    move<true>(bytes, first, count);
  }

  void zero_row() const {
    for (int first = 0; first < blocks_; first += kLanes) write(first, Ints{});
  }

 private:
  template <bool kWrites>
  PREAMP_INLINE void move(u8* bytes, int first, int count) const {
    const auto copy = [](u8* own, u8* stored, std::size_t size) {
      std::memcpy(kWrites ? stored : own, kWrites ? own : stored, size);
    };
    // Four bytes are adjacent in every layout, but a linear row of one-byte scales may end sooner.
    u8* word = start_ + static_cast<u32>(first * item_) / 4 * pitch_;
    int byte = 0;
    for (; byte + 4 <= count * item_; byte += 4, word += pitch_) copy(bytes + byte, word, 4);
    for (; byte < count * item_; ++byte) copy(bytes + byte, word + byte % 4, 1);
  }

  int item_;
  int blocks_;
  int padded_;
  i64 pitch_;  // between words of four bytes
  u8* start_;
};

/// Shifts a column to the index of its scale.
inline int block_shift(FormatKind format) {
  return block_length(format) == 0 ? 31 : __builtin_ctz(block_length(format));
}

/// Stores the largest magnitude of each of the row's groups, and then up to a vector of anything.
inline void find_maxima(FormatKind format, const RowBuffer row, float* maxima) {
  if (scales_rows(format)) return store(maxima, amax_of(row));
  with_constant<16, 32, 128>(block_length(format), [&]<int kLength> {
    for (i64 first = 0; first * kLength < row.padded; first += kLanes)
      store(maxima + first, block_maxima<kLength>(row, first));
  });
}

/// Turns the groups' maxima into their multipliers, and gives the codes of their scales. `global` is the tensor-wide
/// multiplier.
inline void find_scales(const Quantizer quantizer, i64 groups, float global, float* multipliers, float* codes) {
  for (i64 first = 0; first < groups; first += kLanes) {
    const Scale<Floats> scale = group_scale<SoftwareE4m3>(quantizer, load<Floats>(multipliers + first), global);
    store(multipliers + first, scale.multiplier);
    store(codes + first, scale.code);
  }
}

inline void write_scales(const Segment& at, const float* codes) {
  const Stages& stages = at.pass.stages;
  if (scale_height(stages.quantizer) != 1 && at.index % scale_height(stages.quantizer) != 0) return;
  const RowScales scales(at.pass, scale_row_of(stages, at.pass.arguments, at.index), at.begin, at.row.width);
  for (int first = 0; first < scales.blocks(); first += kLanes) scales.write(first, load<Ints>(codes + first));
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

inline void write_randomly(const Segment& at, const float* multipliers) {
  const RowPass& pass = at.pass;
  const RowBuffer row = at.row;
  constexpr int kDrawn = 2 * kRandomPairDistance;
  const u64 stream = random_stream(pass.stages, pass.arguments);
  const int shift = block_shift(pass.stages.quantizer.format);
  int noise[kDrawn];
  const auto produce = [&](i64 column) {
    if (column % kDrawn == 0) draw_noise(noise, stream, at.index, at.begin + column);
    const auto multiplier = splat<Floats>(multipliers[column >> shift]);
    const Ints codes = round_randomly(row(column), multiplier, load<Ints>(noise + column % kDrawn));
    return multiplier == multiplier ? codes : Ints{};
  };
  store_row<DType::float4_e2m1x2>(at.strip(kCodes), *row.ahead, produce,
                                  [](u8* memory, Ints codes) { store_codes<4>(memory, codes); });
}

inline void write_codes(const Segment& at, const float* multipliers) {
  const RowPass& pass = at.pass;
  const RowBuffer row = at.row;
  const Quantizer quantizer = pass.stages.quantizer;
  if (pass.stages.stochastic != 0) return write_randomly(at, multipliers);
  const int shift = block_shift(quantizer.format);
  const bool keeps_nan = keeps_nan_codes(pass.stages);
  const Strip codes = at.strip(kCodes);
  with_element(quantizer.element, [&]<DType kElement> {
    if (keeps_nan) {
      // Adding x * 0 turns an infinity to NaN and changes nothing else.
      write_row<kElement>(codes, *row.ahead, [=, multiplier = multipliers[0]](i64 column) {
        return (row(column) + row(column) * 0.F) * multiplier;
      });
    } else {
      store_row<kElement>(
          codes, *row.ahead,
          [=](i64 column) {
            const auto multiplier = splat<Floats>(multipliers[column >> shift]);
            return multiplier == multiplier ? row(column) * multiplier : Floats{};
          },
          [](u8* memory, Floats values) { store_numbers<kElement>(memory, values); });
    }
  });
}

/// `factors` is scratch.
inline void dequantize(const Segment& at, float* factors, float global) {
  const RowPass& pass = at.pass;
  const RowBuffer& row = at.row;
  const FormatKind format = pass.stages.quantizer.format;
  factors[0] = 1.F;
  if (format != FormatKind::fp8_tensor) {
    const RowScales scales(pass, scale_row_of(pass.stages, pass.arguments, at.index), at.begin, row.width);
    with_constant<DType::float32, DType::float8_e8m0, DType::float8_e4m3>(
        scale_type(pass.stages.quantizer), [&]<DType kType> {
          for (int first = 0; first < scales.blocks(); first += kLanes)
            store(factors + first, decode<kType, Floats>(scales.read(first)));
        });
  }
  const int shift = block_shift(format);
  const Strip codes = at.strip(kCodes);
  with_element(codes.type, [&]<DType kElement> {
    read_row<kElement>(codes, *row.ahead, [=, decoded = row.values](i64 column, Floats values) {
      store(decoded + column, values * factors[column >> shift] * global);
    });
  });
  write_floats(at.strip(kResult), *row.ahead, row);
}

}  // namespace preamp::cpu::PREAMP_ISA
