// The row skeleton: a row is loaded once, stays in registers through every stage, and is stored once.
#pragma once

#include "kernels/combine.h"
#include "kernels/normalize.h"
#include "kernels/quantize.h"
#include "kernels/rotate.h"

namespace preamp::device {

/// Every stage before the quantizer.
template <RowConfig kConfig>
PREAMP_INLINE auto transform(const RowArguments& arguments, const Place<kConfig>& place) {
  const auto input = load<kInput>(arguments, place);
  const auto second = load<kSecond>(arguments, place);
  // A small fragment has the registers to fetch its weights while the input is on its way.
  constexpr bool kEarlyAffine = (kConfig.geometry.chunks <= 2) != ((kConfig.geometry.tune & 1) != 0);
  const auto early = kEarlyAffine ? Affine<kConfig>::load(arguments, place) : Affine<kConfig>{};

  const auto combined = combine<kConfig>(input, second);
  store<kSum>(arguments, place, combined);
  auto row = normalize(place, combined, arguments.eps,
                       [&] { return kEarlyAffine ? early : Affine<kConfig>::load(arguments, place); });
  rotate(arguments, place, row);
  store<kResult>(arguments, place, row);
  return row;
}

template <RowConfig kConfig>
PREAMP_INLINE void transform_and_quantize(const RowArguments& arguments, const Place<kConfig>& place) {
  const float tensor_value = load_tensor_scale<kConfig>(arguments);
  // Blocks past the rows finish the scales, in parallel with them.
  const auto row_blocks = static_cast<u32>(kConfig.geometry.blocks_for(arguments.rows));
  if (has_trailer(kConfig.stages.quantizer) && rarely(block_index() >= row_blocks)) {
    zero_padding_rows<kConfig>(arguments, block_index() - row_blocks);
    if (has_tensor_scale(kConfig.stages.quantizer.format) && block_index() == row_blocks && thread_index() == 0) {
      *arguments.scale_out = from_bits(tensor_scale(kConfig.stages, tensor_value).code);
    }
    return;
  }
  const auto row = transform(arguments, place);
  quantize(arguments, place, row, tensor_scale(kConfig.stages, tensor_value).multiplier);
}

template <RowConfig kConfig>
PREAMP_INLINE void run_row_pass(const RowArguments& arguments) {
  const Place<kConfig> place(arguments.rows);
  bool release = arguments.release_early != 0;
  if constexpr ((kConfig.geometry.tune & 2) != 0) release = (arguments.release_early | (int)((i64)arguments.operand[kWeight].data >> 62) | (int)((i64)arguments.scales >> 62)) != 0; // TUNE
  wait_for_producer(release);
  if constexpr (kConfig.stages.task == Task::dequantize) {
    store<kResult>(arguments, place, dequantize(arguments, place));
  } else if constexpr (kConfig.stages.task == Task::measure) {
    const int amax = amax_over_lanes<kConfig.geometry.threads()>(transform(arguments, place));
    if (thread_index() == 0) atomic_max(arguments.amax, amax);
  } else if constexpr (kConfig.stages.quantizer.format == FormatKind::none) {
    transform(arguments, place);
  } else {
    transform_and_quantize(arguments, place);
  }
}

}  // namespace preamp::device
