// The column-wise copy of a tile: the same quantizer, on the tile's transpose.
#pragma once

#include "kernels/quantize.h"
#include "kernels/transpose.h"

namespace preamp::device {

/// A thread holds a row of the copy as it would one of the tile. That row's width is known only at run time.
template <RowConfig kConfig>
class ColumnCopy {
 public:
  PREAMP_INLINE ColumnCopy(const RowArguments& arguments, const Place<kConfig>& place)
      : copy_(arguments.columns),
        row_(place.tile_column() + place.row_in_block),
        band_(static_cast<u32>(place.block_row)),
        first_column_(band_ + place.lane * kChunk) {}

  template <DType kType, int kChunks>
  PREAMP_INLINE void store(const Fragment<kType, kChunks>& columns, const Scaler<kConfig>& scaler, u64 stream) const {
    float multiplier[kChunks];
    PREAMP_UNROLL
    for (float& value : multiplier) value = scaler.tensor_multiplier();
    if constexpr (block_length(kQuantizer.format) != 0) {
      const u32 first = block_of(kQuantizer.format, band_);
      u8* const scales = start_of_scales();
      const bool inside = is_whole() && (kRows % kTileSide == 0 || row_ < kRows) && scale_height(kQuantizer) == 1;
      scale_blocks(multiplier, columns, scaler, [&](u32 k, int /*last*/, int code) {
        const u32 block = first + block_of(kQuantizer.format, first_column_ % kTileSide + k * kStep);
        inside ? write_scale(scales, block, code) : write_scale_at_edge(scales, block, code);
      });
      if (block_length(kQuantizer.format) * 4 > kTileSide && band_ + kTileSide >= static_cast<u32>(copy_.width))
        write_scale_at_edge(scales, blocks() + thread_index() % 4, 0);
    }
    constexpr bool kKeepsNan = keeps_nan_codes(kConfig.stages) && !measures_columns(kConfig.stages);
    const auto codes = encode_fragment<kConfig, kKeepsNan>(columns, multiplier, stream + 1, row_, first_column_);
    store_codes(codes);
  }

 private:
  static constexpr Quantizer kQuantizer = kConfig.stages.quantizer;
  static constexpr int kStep = kConfig.geometry.step();
  static constexpr int kRows = kConfig.stages.width;
  static constexpr ScaleLayout kLayout = kQuantizer.layout;
  static constexpr i64 kScaleRows = scale_rows(kQuantizer, kRows, 0);

  [[nodiscard]] PREAMP_INLINE u32 blocks() const { return ceil_div<u32>(copy_.width, block_length(kQuantizer.format)); }

  [[nodiscard]] PREAMP_INLINE bool is_whole() const { return band_ + kTileSide <= static_cast<u32>(copy_.width); }

  [[nodiscard]] PREAMP_INLINE u8* start_of_scales() const {
    return copy_.scales +
           scale_row_offset(kLayout, row_ / scale_height(kQuantizer), blocks()) * item_bytes(scale_type(kQuantizer));
  }

  PREAMP_INLINE static void write_scale(u8* scales, u32 block, int code) {
    store_code<scale_type(kQuantizer)>(scales, scale_block_offset(kLayout, block, kScaleRows), code);
  }

  /// The tiles cover the padding rows of the scales too.
  PREAMP_INLINE void write_scale_at_edge(u8* scales, u32 block, int code) const {
    if (row_ % scale_height(kQuantizer) == 0 && row_ / scale_height(kQuantizer) < padded_rows(kLayout, kScaleRows) &&
        block < static_cast<u32>(padded_blocks(kLayout, blocks())))
      write_scale(scales, block, row_ < kRows && block < blocks() ? code : 0);
  }

  template <DType kElement, int kChunks>
  PREAMP_INLINE void store_codes(Fragment<kElement, kChunks> codes) const {
    constexpr int kBytes = chunk_bytes(kElement);
    constexpr int kPerItem = elements_per_item(kElement);
    u8* const start = copy_.data + row_ * copy_.row_stride;
    if (kConfig.columns_aligned != 0 && is_whole()) {
      if constexpr (kElement == DType::float4_e2m1x2) {
        store_in_sectors(start + first_column_ / kPerItem, codes,
                         [&](int /*k*/) { return kRows % kTileSide == 0 || row_ < kRows; });
      } else if (kRows % kTileSide == 0 || row_ < kRows) {
        PREAMP_UNROLL
        for (int k = 0; k < kChunks; ++k)
          write_piece<kBytes>(start + first_column_ + k * kStep, codes.chunk[k].word, 0);
      }
      return;
    }
    const int items = row_ < kRows ? (copy_.width - static_cast<int>(band_)) / kPerItem : 0;
    if (kConfig.columns_aligned == 0 && copy_.column_stride == 1)
      return store_shifted(start + band_ / kPerItem, codes, items);
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) {
      const int first = static_cast<int>(first_column_ % kTileSide + k * kStep) / kPerItem;
      store_piece(start + (band_ / kPerItem + first) * copy_.column_stride, codes.chunk[k], items - first,
                  kConfig.columns_aligned != 0);
    }
  }

  /// The first `items` of a chunk, or all. It may go at once if it is `aligned` and dense.
  template <DType kElement>
  PREAMP_INLINE void store_piece(u8* address, Chunk<kElement> chunk, int items, bool aligned) const {
    constexpr int kBytes = chunk_bytes(kElement);
    if (aligned && items >= kBytes) return write_piece<kBytes>(address, chunk.word, 0);
    u64 bytes = bytes_of(chunk);
    PREAMP_ROLLED
    for (int item = 0; item < at_most(items, kBytes); ++item, bytes >>= 8)
      address[item * copy_.column_stride] = static_cast<u8>(bytes);
  }

  template <DType kElement>
  PREAMP_INLINE static u64 bytes_of(Chunk<kElement> chunk) {
    return Chunk<kElement>::kWords == 1 ? chunk.word[0]
                                        : chunk.word[0] | u64{chunk.word[Chunk<kElement>::kWords - 1]} << 32;
  }

  /// A quad's run of codes may start at any address. Each lane makes an aligned piece of the end of the chunk before
  /// its own and the start of that. The run is taken as a ring, so its first piece has both ragged ends.
  template <DType kElement, int kChunks>
  PREAMP_INLINE void store_shifted(u8* first, const Fragment<kElement, kChunks>& codes, int items) const {
    constexpr u32 kBytes = chunk_bytes(kElement);
    const u32 lane = thread_index() % 4;
    const auto behind = static_cast<u32>(reinterpret_cast<u64>(first) % kBytes);
    const auto before = [](int k) { return (k + kChunks - 1) % kChunks; };
    Fragment<kElement, kChunks> pieces;
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) {
      const Chunk<kElement> last = broadcast<4>(choose(lane == 3, codes.chunk[before(k)], codes.chunk[k]), lane + 3);
      const u64 bytes = bytes_of(last) >> 8 >> 8 * (kBytes - 1 - behind) | bytes_of(codes.chunk[k]) << 8 * behind;
      PREAMP_UNROLL
      for (int w = 0; w < Chunk<kElement>::kWords; ++w) pieces.chunk[k].word[w] = static_cast<u32>(bytes >> 32 * w);
    }
    const u64 ragged = bytes_of(broadcast<4>(pieces.chunk[0], 0));
    // Lanes whose pieces lie past a boundary go one chunk behind, so that each store fills a sector.
    const bool lags = reinterpret_cast<u64>(first) / kBytes % 4 + lane >= 4;
    PREAMP_UNROLL
    for (int k = 0; k < kChunks; ++k) {
      const u32 piece = 4 * (lags ? before(k) : k) + lane;
      const int offset = static_cast<int>(piece * kBytes - behind);
      if (piece != 0)
        store_piece(first + offset, choose(lags, pieces.chunk[before(k)], pieces.chunk[k]), items - offset, true);
    }
    PREAMP_UNROLL
    for (u32 byte = 0; byte < kBytes; byte += 4) {
      const auto offset = static_cast<int>((byte + lane - behind) % (4 * kChunks * kBytes));
      if (offset < items) first[offset] = static_cast<u8>(ragged >> 8 * (byte + lane));
    }
  }

  const ColumnArguments& copy_;
  u32 row_;
  u32 band_;
  u32 first_column_;
};

}  // namespace preamp::device
