// The rotation stage. Values are divided by about the block size first, so that no partial sum overflows.
#pragma once

#include "src/cpu/butterflies.h"
#include "src/cpu/mix_runs.h"

namespace preamp::cpu::PREAMP_ISA {

inline void flip_signs(const RowPass& pass, const RowBuffer row) {
  const u8* const signs = pass.arguments.signs;
  const i64 period = sign_period(pass.stages.rotation.signs);
  for (i64 column = 0, at = 0; column < row.padded; column += kLanes, at = at + kLanes == period ? 0 : at + kLanes) {
    const Ints bits = splat<Ints>(load<u16>(signs + at / 16 * 2) >> at % 16);
    const Ints flip = (bits & (splat<Ints>(1) << lane_indices())) != 0 ? splat<Ints>(~kMagnitudeMask) : Ints{};
    store(row.values + column, to_bits(row(column)) ^ flip);
  }
}

/// Whether the rotation can read its input where it lies.
inline bool rotates_directly(const Rotator& rotator, const Strip& input) {
  return rotator.block != 0 && rotator.signs_first == 0 && rotator.matrix == DType::none && input.folded == nullptr &&
         input.stride == item_bytes(input.type) && input.width % kLanes == 0;
}

/// Returns the buffer that holds the rotated row, less its gain. It comes from `row`, unless there is a `direct` input.
/// `matrix` is the table of the small one.
inline RowBuffer rotate(const RowPass& pass, const RowBuffer row, const RowBuffer spare, const u8* matrix,
                        const Strip* direct) {
  const Rotator& rotator = pass.stages.rotation;
  if (rotator.signs_first != 0) flip_signs(pass, row);
  if (rotator.matrix == DType::none) {
    const u8* const start = direct != nullptr ? direct->start : reinterpret_cast<const u8*>(row.values);
    with_floating(direct != nullptr ? direct->type : DType::float32, [&]<DType kType> {
      mix_within_runs(row.values, DenseRow<kType>{start}, 0, round_up(row.width, kLanes), rotator.run(),
                      1.F / static_cast<float>(rotator.divisor));
    });
  }
  const RowBuffer mixed = rotator.factor > 1 ? mix_runs(rotator, row, spare, matrix) : row;
  if (rotator.signs_last != 0) flip_signs(pass, mixed);
  return mixed;
}

}  // namespace preamp::cpu::PREAMP_ISA
