// The last stage, and its inverse.
#pragma once

#include "kernels/encode.h"
#include "kernels/exchange.h"
#include "kernels/scale_memory.h"
#include "kernels/scalers.h"

namespace preamp::device {

/// kLanes adjacent lanes share kBatch blocks from `first` on, each in kSpan chunks. Lane j gets the largest magnitude
/// of block j % kBatch.
template <int kLanes, int kBatch, int kSpan, DType kType, int kChunks>
PREAMP_INLINE float amax_of_own_block(const Fragment<kType, kChunks>& row, int first) {
  u32 by_block[kBatch] = {};
  PREAMP_UNROLL
  for (int at = 0; at < kBatch * kSpan; ++at) {
    if (first * kSpan + at >= kChunks) break;
    const u32 own = peak_of(row.chunk[first * kSpan + at]);
    by_block[at / kSpan] = at % kSpan == 0 ? own : larger_magnitude<kType>(by_block[at / kSpan], own);
  }
  u32 peak = reduce_and_scatter<1>(by_block, [](u32 a, u32 b) { return larger_magnitude<kType>(a, b); });
  PREAMP_UNROLL
  for (int mask = kBatch; mask < kLanes; mask *= 2) {
    peak = larger_magnitude<kType>(peak, shuffle_xor(peak, mask));
  }
  return from_bits(peak_bits<kType>(peak));
}

/// The largest over the rows of a square block, in a tile whose rows are four lanes each. Calls that no barrier
/// separates need a different `use` or `Caller`.
template <int kHeight, class Caller>
PREAMP_INLINE float amax_over_rows(float amax, int use) {
  constexpr u32 kWarps = kHeight / 8;
  __shared__ int shared[2][kTileSide / 8][4];
  const u32 warp = thread_index() / kWarp;
  int bits = to_bits(amax);
  PREAMP_UNROLL
  for (int mask = 4; mask < kWarp; mask *= 2) bits = at_least(bits, shuffle_xor(bits, mask));
  if (thread_index() % kWarp < 4) shared[use][warp][thread_index() % 4] = bits;
  sync_block();
  if constexpr (kWarps == 2) return from_bits(at_least(bits, shared[use][warp ^ 1][thread_index() % 4]));
  return from_bits(warp_max(shared[use][thread_index() % kWarps][0]));
}

/// Gives each chunk its multiplier, and calls `write(a chunk of the block, the last that it could be, its scale)`. One
/// lane computes each scale, for the divisions cost more than the exchange.
template <RowConfig kConfig, DType kType, int kChunks, class Write>
PREAMP_INLINE void scale_blocks(float (&multiplier)[kChunks], const Fragment<kType, kChunks>& row,
                                const Scaler<kConfig>& scaler, Write write) {
  constexpr Quantizer kQuantizer = kConfig.stages.quantizer;
  constexpr int kLength = block_length(kQuantizer.format);
  constexpr int kSpan = ceil_div(kLength, kConfig.geometry.step());
  constexpr int kLanes = kLength / kSpan / kChunk;
  constexpr int kBlocks = ceil_div(kChunks, kSpan);
  constexpr int kBatch = at_most(next_power_of_two(kBlocks), kLanes);
  const u32 member = thread_index() % kLanes;
  PREAMP_UNROLL
  for (int first = 0; first < kBlocks; first += kBatch) {
    float amax = amax_of_own_block<kLanes, kBatch, kSpan>(row, first);
    if constexpr (kQuantizer.square != 0) amax = amax_over_rows<kLength, Write>(amax, first / kBatch);
    const Scale<float> scale = scaler.of(amax);
    const int count = at_most(kBlocks - first, kBatch);
    if (count == kLanes || member < count) write((first + member) * kSpan, (first + count - 1) * kSpan, scale.code);
    PREAMP_UNROLL
    for (int j = 0; j < count; ++j) {
      const float shared = kBatch == 1 ? scale.multiplier : broadcast<kLanes>(scale.multiplier, j);
      PREAMP_UNROLL
      for (int k = (first + j) * kSpan; k < at_most((first + j + 1) * kSpan, kChunks); ++k) multiplier[k] = shared;
    }
  }
}

/// Stores a scale that covers the row, and returns its multiplier.
template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE float scale_row(const RowArguments& arguments, const Place<kConfig>& place,
                              const Fragment<kType, kChunks>& row) {
  int amax = max_over_threads<kConfig.geometry.row_threads()>(peak_bits<kType>(peak_of(row)), place);
  if constexpr (kConfig.geometry.parts > 1) {
    const Exchange<exchanges(kConfig.stages) - 1, i64, kConfig> exchange(arguments, place);
    exchange.publish(amax);
    amax = static_cast<int>(exchange.gather(Largest{}, exchange.peek()));
  }
  const Scale<float> scale = group_scale<Math>(kConfig.stages.quantizer, from_bits(amax), 1.F);
  if (place.leads_row()) RowScales<kConfig>(arguments, place.row).write(0, scale.code);
  return scale.multiplier;
}

template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void quantize(const RowArguments& arguments, const Place<kConfig>& place,
                            const Fragment<kType, kChunks>& row, const Scaler<kConfig>& scaler, u64 stream) {
  constexpr Quantizer kQuantizer = kConfig.stages.quantizer;
  float shared = scaler.tensor_multiplier();
  if constexpr (scales_rows(kQuantizer.format)) shared = scale_row(arguments, place, row);
  float multiplier[kChunks];
  PREAMP_UNROLL
  for (float& value : multiplier) value = shared;
  if constexpr (block_length(kQuantizer.format) != 0) {
    const auto scales = RowScales<kConfig>::of(arguments, place);
    const bool writes = place.live && place.row % scale_height(kQuantizer) == 0;
    scale_blocks(multiplier, row, scaler, [&](u32 k, int last, int code) {
      const u32 block = block_of(kConfig.stages.quantizer.format, place.column(k));
      if (writes && (place.holds_everywhere(last) || block < RowScales<kConfig>::kBlocks)) scales.write(block, code);
    });
    if (writes && place.leads_row()) scales.zero_padding_blocks();
  }
  store<kCodes>(arguments, place,
                encode_fragment<kConfig, keeps_nan_codes(kConfig.stages)>(row, multiplier, stream, place.row,
                                                                          place.first_column));
}

template <RowConfig kConfig>
PREAMP_INLINE auto dequantize(const RowArguments& arguments, const Place<kConfig>& place,
                              const FragmentOf<kCodes, kConfig>& codes, float global) {
  constexpr FormatKind kFormat = kConfig.stages.quantizer.format;
  constexpr int kChunks = kConfig.geometry.chunks;
  const auto scales = RowScales<kConfig>::of(arguments, place);
  float scale[kChunks];
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; ++k) {
    scale[k] = 1.F;
    if (kFormat != FormatKind::fp8_tensor && place.holds(k)) {
      scale[k] = scales.read(block_of(kFormat, place.column(k)));
    }
  }
  return Fragment<kConfig.stages.result, kChunks>::of(
      [&](int k, int i) { return codes.chunk[k][i] * scale[k] * global; });
}

}  // namespace preamp::device
