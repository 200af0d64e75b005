// The last stage, and its inverse.
#pragma once

#include "kernels/encode.h"
#include "kernels/reduce.h"
#include "kernels/scale_memory.h"

namespace preamp::device {

/// kLanes adjacent lanes share kBatch blocks, one in each chunk from `first` on. Lane j gets the largest magnitude of
/// block j % kBatch: each exchange halves the blocks that a lane still looks after.
template <int kLanes, int kBatch, DType kType, int kChunks>
PREAMP_INLINE float amax_of_own_block(const Fragment<kType, kChunks>& row, int first) {
  u32 peak[kBatch] = {};
  PREAMP_UNROLL for (int j = 0; j < kBatch; ++j) {
    if (first + j < kChunks) peak[j] = peak_of(row.chunk[first + j]);
  }
  PREAMP_UNROLL for (int half = kBatch / 2; half > 0; half /= 2) {
    const bool upper = (thread_index() & half) != 0;
    PREAMP_UNROLL for (int j = 0; j < half; ++j) {
      const u32 kept = upper ? peak[j + half] : peak[j];
      peak[j] = larger_magnitude<kType>(kept, shuffle_xor(upper ? peak[j] : peak[j + half], half));
    }
  }
  PREAMP_UNROLL for (int mask = kBatch; mask < kLanes; mask *= 2) {
    peak[0] = larger_magnitude<kType>(peak[0], shuffle_xor(peak[0], mask));
  }
  return from_bits(peak_bits<kType>(peak[0]));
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
  PREAMP_UNROLL for (int first = 0; first < kChunks; first += kBatch) {
    const Scale<float> scale = group_scale<Math>(kQuantizer, amax_of_own_block<kLanes, kBatch>(row, first), global);
    const u32 block = place.column(first + member) / kLength;
    const int count = kChunks - first < kBatch ? kChunks - first : kBatch;
    const bool inside = place.holds_everywhere(first + count - 1) || block < RowScales<kConfig>::kBlocks;
    if (place.live && (count == kLanes || member < count) && inside) scales.write(block, scale.code);
    PREAMP_UNROLL for (int j = 0; j < count; ++j) {
      multiplier[first + j] = kBatch == 1 ? scale.multiplier : broadcast<kLanes>(scale.multiplier, j);
    }
  }
  if (place.leads_row()) scales.zero_padding_blocks();
}

/// `tensor_multiplier` comes from the tensor-wide scale, for formats that have one.
template <RowConfig kConfig, DType kType, int kChunks>
PREAMP_INLINE void quantize(const RowArguments& arguments, const Place<kConfig>& place,
                            const Fragment<kType, kChunks>& row, float tensor_multiplier) {
  constexpr Quantizer kQuantizer = kConfig.stages.quantizer;
  float multiplier[kChunks];
  if constexpr (block_length(kQuantizer.format) != 0) {
    scale_blocks(multiplier, arguments, place, row, tensor_multiplier);
  } else if constexpr (scales_rows(kQuantizer.format)) {
    const Scale<float> scale = group_scale<Math>(kQuantizer, from_bits(amax_over_lanes<kConfig.geometry.lanes>(row)), 1.F);
    if (place.leads_row()) RowScales<kConfig>(arguments, place.row).write(0, scale.code);
    PREAMP_UNROLL for (float& value : multiplier) value = scale.multiplier;
  } else {
    PREAMP_UNROLL for (float& value : multiplier) value = tensor_multiplier;
  }

  Fragment<kQuantizer.element, kChunks> codes;
  PREAMP_UNROLL for (int k = 0; k < kChunks; ++k) {
    if constexpr (keeps_nan_codes(kConfig.stages)) {
      codes.chunk[k] = encode_chunk<kQuantizer>(infinities_to_nan(row.chunk[k]), multiplier[k]);
    } else {
      codes.chunk[k] = encode_or_zero<kQuantizer>(row.chunk[k], multiplier[k]);
    }
  }
  store<kCodes>(arguments, place, codes);
}

template <RowConfig kConfig>
PREAMP_INLINE auto dequantize(const RowArguments& arguments, const Place<kConfig>& place) {
  constexpr FormatKind kFormat = kConfig.stages.quantizer.format;
  constexpr int kChunks = kConfig.geometry.chunks;
  const auto codes = load<kCodes>(arguments, place);
  const float global = load_tensor_scale<kConfig>(arguments);
  float scale[kChunks];
  PREAMP_UNROLL for (int k = 0; k < kChunks; ++k) {
    scale[k] = 1.F;
    if (kFormat != FormatKind::fp8_tensor && place.live && place.holds(k)) {
      constexpr u32 kLength = block_length(kFormat) == 0 ? ~0U : block_length(kFormat);
      scale[k] = RowScales<kConfig>(arguments, place.row).read(place.column(k) / kLength);
    }
  }
  return Fragment<kConfig.stages.result, kChunks>::of([&](int k, int i) { return codes.chunk[k][i] * scale[k] * global; });
}

}  // namespace preamp::device
