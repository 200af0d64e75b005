// The last stage, and its inverse.
#pragma once

#include "kernels/encode.h"
#include "kernels/exchange.h"
#include "kernels/scale_memory.h"

namespace preamp::device {

/// kLanes adjacent lanes share kBatch blocks, one in each chunk from `first` on. Lane j gets the largest magnitude of
/// block j % kBatch.
template <int kLanes, int kBatch, DType kType, int kChunks>
PREAMP_INLINE float amax_of_own_block(const Fragment<kType, kChunks>& row, int first) {
  u32 by_chunk[kBatch] = {};
  PREAMP_UNROLL
  for (int j = 0; j < kBatch; ++j) {
    if (first + j < kChunks) by_chunk[j] = peak_of(row.chunk[first + j]);
  }
  u32 peak = reduce_and_scatter<1>(by_chunk, [](u32 a, u32 b) { return larger_magnitude<kType>(a, b); });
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
  constexpr int kLanes = kLength / kChunk;
  constexpr int kBatch = kLanes < next_power_of_two(kChunks) ? kLanes : next_power_of_two(kChunks);
  const RowScales<kConfig> scales(arguments, place.row);
  const u32 member = place.lane % kLanes;
  PREAMP_UNROLL
  for (int first = 0; first < kChunks; first += kBatch) {
    const Scale<float> scale = group_scale<Math>(kQuantizer, amax_of_own_block<kLanes, kBatch>(row, first), global);
    const u32 block = place.column(first + member) / kLength;
    const int count = kChunks - first < kBatch ? kChunks - first : kBatch;
    const bool inside = place.holds_everywhere(first + count - 1) || block < RowScales<kConfig>::kBlocks;
    if (place.live && (count == kLanes || member < count) && inside) scales.write(block, scale.code);
    PREAMP_UNROLL
    for (int j = 0; j < count; ++j) {
      multiplier[first + j] = kBatch == 1 ? scale.multiplier : broadcast<kLanes>(scale.multiplier, j);
    }
  }
  if (place.leads_row()) scales.zero_padding_blocks();
}

/// The same where all of a thread's chunks share a scale, with those of its kThreads neighbours.
template <int kThreads, RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE float scale_fragment(const RowArguments& arguments, const Place<kConfig>& place,
                                   const Fragment<kType, kChunks>& row) {
  constexpr Quantizer kQuantizer = kConfig.stages.quantizer;
  int amax = amax_over_threads<kThreads>(row, place);
  if constexpr (kConfig.geometry.parts > 1 && scales_rows(kQuantizer.format)) {
    const Exchange<exchanges(kConfig.stages) - 1, i64, kConfig> exchange(arguments, place);
    exchange.publish(amax);
    amax = static_cast<int>(exchange.gather(Largest{}, exchange.peek()));
  }
  const Scale<float> scale = group_scale<Math>(kQuantizer, from_bits(amax), 1.F);
  const bool leads =
      scales_rows(kQuantizer.format) ? place.leads_row() : place.live && place.lane % kThreads == 0 && place.holds(0);
  if (leads) RowScales<kConfig>(arguments, place.row).write(block_of(kQuantizer.format, place.column(0)), scale.code);
  return scale.multiplier;
}

/// `tensor_multiplier` comes from the tensor-wide scale, for formats that have one.
template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void quantize(const RowArguments& arguments, const Place<kConfig>& place,
                            const Fragment<kType, kChunks>& row, float tensor_multiplier) {
  constexpr Quantizer kQuantizer = kConfig.stages.quantizer;
  constexpr Geometry kGeometry = kConfig.geometry;
  float shared = tensor_multiplier;
  constexpr bool kQuadIsBlock = kGeometry.quad_major != 0 && block_length(kQuantizer.format) == 4 * kChunks * kChunk;
  if constexpr (kQuadIsBlock || scales_rows(kQuantizer.format)) {
    shared = scale_fragment<kQuadIsBlock ? 4 : kGeometry.row_threads()>(arguments, place, row);
  }
  float multiplier[kChunks];
  PREAMP_UNROLL
  for (float& value : multiplier) value = shared;
  if constexpr (block_length(kQuantizer.format) != 0 && !kQuadIsBlock) {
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
