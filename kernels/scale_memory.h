// Reads and writes scales, and zeroes the padding of their layouts.
#pragma once

#include "kernels/memory.h"

namespace preamp::device {

template <RowConfig kConfig>
struct RowScales {
  static constexpr ScaleLayout kLayout = kConfig.stages.quantizer.layout;
  static constexpr DType kType = scale_type(kConfig.stages.quantizer);
  static constexpr int kBlocks = blocks_per_row(kConfig.stages.quantizer.format, kConfig.stages.width);

  u8* start;
  i64 rows;

  PREAMP_INLINE RowScales(const RowArguments& arguments, i64 scale_row)
      : start(arguments.scales + scale_row_offset(kLayout, scale_row, kBlocks) * item_bytes(kType)),
        rows(arguments.scale_rows) {}

  /// The lanes of a tile share out any groups, so all take part.
  PREAMP_INLINE static RowScales of(const RowArguments& arguments, const Place<kConfig>& place) {
    if constexpr (kConfig.stages.grouped == 0) return {arguments, scale_row_of(kConfig.stages, arguments, place.row)};
    u32 padding = padding_before(kLayout, arguments.group_ends, arguments.group_count, place.row, place.lane,
                                 kConfig.geometry.lanes);
    PREAMP_UNROLL
    for (int half = kConfig.geometry.lanes / 2; half > 0; half /= 2) padding += shuffle_xor(padding, half);
    return {arguments, place.row + padding};
  }

  [[nodiscard]] PREAMP_INLINE float read(u32 block) const {
    return load_scalar<kType>(start, scale_block_offset(kLayout, block, rows));
  }
  PREAMP_INLINE void write(u32 block, int code) const {
    store_code<kType>(start, scale_block_offset(kLayout, block, rows), code);
  }
  PREAMP_INLINE void zero_padding_blocks() const {
    PREAMP_UNROLL
    for (int block = kBlocks; block < padded_blocks(kLayout, kBlocks); ++block) write(block, 0);
  }
};

/// The work of the blocks that follow those of the rows; `index` counts from the first of them.
template <RowConfig kConfig>
PREAMP_INLINE void zero_padding_rows(const RowArguments& arguments, u32 index) {
  using Scales = RowScales<kConfig>;
  constexpr u32 kBand = row_multiple(Scales::kLayout);
  constexpr u32 kBlocksPerStore = kConfig.padding_bytes / item_bytes(Scales::kType);
  if constexpr (kBand > 1) {
    const i64 first_row = padded_rows(Scales::kLayout, arguments.scale_rows) - kBand;
    PREAMP_ROLLED
    for (u32 i = 0; i < kPaddingStoresPerThread; ++i) {
      const u64 store = (u64{index} * kPaddingStoresPerThread + i) * kConfig.geometry.threads + thread_index();
      // Rows a quarter of a band apart are neighbours in a swizzled tile.
      const i64 row = first_row + (store % 4 * (kBand / 4) + store % kBand / 4);
      if (row >= arguments.scale_rows && store / kBand < padding_stores_per_row(kConfig)) {
        const i64 offset = scale_block_offset(Scales::kLayout, static_cast<u32>(store / kBand) * kBlocksPerStore,
                                              arguments.scale_rows);
        u8* const address = Scales(arguments, row).start + offset * item_bytes(Scales::kType);
        *reinterpret_cast<Piece<kConfig.padding_bytes>*>(address) = {};
      }
    }
  }
}

/// The tensor-wide scale before any arithmetic: the caller's decode scale, or the measured largest magnitude.
template <RowConfig kConfig>
PREAMP_INLINE float load_tensor_scale(const RowArguments& arguments) {
  constexpr ScaleSource kSource = kConfig.stages.scale_source;
  if constexpr (kSource == ScaleSource::tensor) return load_scalar<kConfig.stages.given_scale>(arguments.scale_in);
  if constexpr (kSource == ScaleSource::measured) return load_scalar<DType::float32>(arguments.scale_in);
  return kSource == ScaleSource::value ? arguments.scale_value : 1.F;
}

}  // namespace preamp::device
