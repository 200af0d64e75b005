// The last stage, and its inverse.
#pragma once

#include "kernels/encode.h"
#include "kernels/exchange.h"
#include "kernels/scale_memory.h"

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

/// Stores the block scales and gives each chunk its multiplier. One lane computes each scale, for the divisions cost
/// more than the exchange.
template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void scale_blocks(float (&multiplier)[kChunks], const RowArguments& arguments,
                                const Place<kConfig>& place, const Fragment<kType, kChunks>& row, float global) {
  constexpr Quantizer kQuantizer = kConfig.stages.quantizer;
  constexpr int kLength = block_length(kQuantizer.format);
  constexpr int kSpan = ceil_div(kLength, kConfig.geometry.step());
  constexpr int kLanes = kLength / kSpan / kChunk;
  constexpr int kBlocks = kChunks / kSpan;
  constexpr int kBatch = at_most(next_power_of_two(kBlocks), kLanes);
  const RowScales<kConfig> scales(arguments, place.row);
  const u32 member = place.lane % kLanes;
  PREAMP_UNROLL
  for (int first = 0; first < kBlocks; first += kBatch) {
    const float amax = amax_of_own_block<kLanes, kBatch, kSpan>(row, first);
    const Scale<float> scale = group_scale<Math>(kQuantizer, amax, global);
    const u32 block = place.column((first + member) * kSpan) / kLength;
    const int count = at_most(kBlocks - first, kBatch);
    const bool inside = place.holds_everywhere((first + count - 1) * kSpan) || block < RowScales<kConfig>::kBlocks;
    if (place.live && (count == kLanes || member < count) && inside) scales.write(block, scale.code);
    PREAMP_UNROLL
    for (int j = 0; j < count; ++j) {
      const float shared = kBatch == 1 ? scale.multiplier : broadcast<kLanes>(scale.multiplier, j);
      PREAMP_UNROLL
      for (int k = 0; k < kSpan; ++k) multiplier[(first + j) * kSpan + k] = shared;
    }
  }
  if (place.leads_row()) scales.zero_padding_blocks();
}

/// The same for a scale that covers the row.
template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE float scale_row(const RowArguments& arguments, const Place<kConfig>& place,
                              const Fragment<kType, kChunks>& row) {
  int amax = amax_over_threads<kConfig.geometry.row_threads()>(row, place);
  if constexpr (kConfig.geometry.parts > 1) {
    const Exchange<exchanges(kConfig.stages) - 1, i64, kConfig> exchange(arguments, place);
    exchange.publish(amax);
    amax = static_cast<int>(exchange.gather(Largest{}, exchange.peek()));
  }
  const Scale<float> scale = group_scale<Math>(kConfig.stages.quantizer, from_bits(amax), 1.F);
  if (place.leads_row()) RowScales<kConfig>(arguments, place.row).write(0, scale.code);
  return scale.multiplier;
}

/// `tensor_multiplier` comes from the tensor-wide scale, for formats that have one.
template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void quantize(const RowArguments& arguments, const Place<kConfig>& place,
                            const Fragment<kType, kChunks>& row, float tensor_multiplier) {
  constexpr Quantizer kQuantizer = kConfig.stages.quantizer;
  float shared = tensor_multiplier;
  if constexpr (scales_rows(kQuantizer.format)) shared = scale_row(arguments, place, row);
  float multiplier[kChunks];
  PREAMP_UNROLL
  for (float& value : multiplier) value = shared;
  if constexpr (block_length(kQuantizer.format) != 0) {
    scale_blocks(multiplier, arguments, place, row, tensor_multiplier);
  }

  Fragment<kQuantizer.element, kChunks> codes;
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; ++k) {
    if constexpr (keeps_nan_codes(kConfig.stages)) {
      codes.chunk[k] = encode_chunk<kQuantizer>(infinities_to_nan(row.chunk[k]), multiplier[k]);
    } else {
      codes.chunk[k] = encode_or_zero<kQuantizer>(row.chunk[k], multiplier[k]);
    }
  }
  store<kCodes>(arguments, place, codes);
}

template <RowConfig kConfig>
PREAMP_INLINE auto dequantize(const RowArguments& arguments, const Place<kConfig>& place,
                              const FragmentOf<kCodes, kConfig>& codes, float global) {
  constexpr FormatKind kFormat = kConfig.stages.quantizer.format;
  constexpr int kChunks = kConfig.geometry.chunks;
  float scale[kChunks];
  PREAMP_UNROLL
  for (int k = 0; k < kChunks; ++k) {
    scale[k] = 1.F;
    if (kFormat != FormatKind::fp8_tensor && place.holds(k)) {
      scale[k] = RowScales<kConfig>(arguments, place.row).read(block_of(kFormat, place.column(k)));
    }
  }
  return Fragment<kConfig.stages.result, kChunks>::of(
      [&](int k, int i) { return codes.chunk[k][i] * scale[k] * global; });
}

}  // namespace preamp::device
