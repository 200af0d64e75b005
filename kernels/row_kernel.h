// The row skeleton: a row is loaded once, stays in registers through every stage, and is stored once.
#pragma once

#include "kernels/combine.h"
#include "kernels/normalize.h"
#include "kernels/quantize.h"
#include "kernels/rotate.h"

namespace preamp::device {

template <RowConfig kConfig>
struct Inputs {
  Fragment<kConfig.stages.type[kInput], kConfig.geometry.chunks> input;
  Fragment<kConfig.stages.type[kSecond], kConfig.geometry.chunks> second;

  PREAMP_INLINE static Inputs load(const RowArguments& arguments, const Place<kConfig>& place) {
    const Inputs inputs{device::load<kInput>(arguments, place), device::load<kSecond>(arguments, place)};
    prefetch_ahead<kInput>(arguments, place);
    prefetch_ahead<kSecond>(arguments, place);
    return inputs;
  }
};

template <RowConfig kConfig>
PREAMP_INLINE void run_stages(const RowArguments& arguments, const Place<kConfig>& place, const Inputs<kConfig>& inputs,
                              const Affine<kConfig>& affine, float tensor_multiplier) {
  const auto combined = combine<kConfig>(inputs.input, inputs.second);
  store<kSum>(arguments, place, combined);
  auto row = normalize(arguments, place, combined, affine);
  if (kConfig.geometry.splits_rows != 0 && !place.live) return;
  rotate(arguments, place, row);
  store<kResult>(arguments, place, row);
  if constexpr (kConfig.stages.task == Task::measure) {
    const int amax = amax_over_threads<kConfig.geometry.threads()>(row, place.phase);
    if (thread_index() == 0) atomic_max(arguments.amax, amax);
  } else if constexpr (kConfig.stages.quantizer.format != FormatKind::none) {
    quantize(arguments, place, row, tensor_multiplier);
  }
}

/// Runs the stages on the rows of `block`. If persistent, it goes on a grid at a time, fetching one turn ahead, and
/// leaves `block` past the rows.
template <RowConfig kConfig>
PREAMP_INLINE void transform_rows(const RowArguments& arguments, u32& block, float tensor_value) {
  constexpr Geometry kGeometry = kConfig.geometry;
  Place<kConfig> place(arguments.rows, block, 0);
  auto inputs = Inputs<kConfig>::load(arguments, place);
  const bool early = kGeometry.early_affine != 0 && (kGeometry.splits_rows == 0 || place.live);
  const auto affine = early ? Affine<kConfig>::load(arguments, place) : Affine<kConfig>{};
  const float multiplier = tensor_scale(kConfig.stages, tensor_value).multiplier;
  if constexpr (kGeometry.persistent == 0) {
    run_stages(arguments, place, inputs, affine, multiplier);
  } else {
    PREAMP_ROLLED
    for (u32 turn = 1; block < arguments.row_blocks; ++turn) {
      block += grid_blocks();
      const Place<kConfig> next(arguments.rows, block, turn);
      const Inputs<kConfig> current = inputs;
      if (block < arguments.row_blocks) inputs = Inputs<kConfig>::load(arguments, next);
      run_stages(arguments, place, current, affine, multiplier);
      place = next;
    }
  }
}

/// Blocks past the rows finish the scales, in parallel with them.
template <RowConfig kConfig>
PREAMP_INLINE void run_trailer(const RowArguments& arguments, u32 index, float tensor_value) {
  if (part_index() != 0) return;
  zero_padding_rows<kConfig>(arguments, index);
  if (has_tensor_scale(kConfig.stages.quantizer.format) && index == 0 && thread_index() == 0) {
    *arguments.scale_out = from_bits(tensor_scale(kConfig.stages, tensor_value).code);
  }
}

template <RowConfig kConfig>
PREAMP_INLINE void run_row_pass(const RowArguments& arguments) {
  constexpr bool kHasTrailer = has_trailer(kConfig.stages);
  wait_for_producer(arguments.release_early != 0);
  const float tensor_value = load_tensor_scale<kConfig>(arguments);
  u32 block = block_index();
  if constexpr (kConfig.stages.task == Task::dequantize) {
    const Place<kConfig> place(arguments.rows, block, 0);
    store<kResult>(arguments, place, dequantize(arguments, place, tensor_value));
  } else if (!kHasTrailer || block < arguments.row_blocks) {
    transform_rows<kConfig>(arguments, block, tensor_value);
    if constexpr (kConfig.geometry.persistent == 0) return;
  }
  if constexpr (kHasTrailer) {
    PREAMP_ROLLED
    for (; block < arguments.blocks; block += grid_blocks()) {
      run_trailer<kConfig>(arguments, block - arguments.row_blocks, tensor_value);
    }
  }
}

}  // namespace preamp::device
