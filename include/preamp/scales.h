// Calls on scales alone: their layouts, and delayed scaling's history.
#pragma once

#include <span>

#include "preamp/preamp.h"

namespace preamp {

/// A matrix of one-byte scales, with a row for each row of the data. Transpose the view of column-wise scales.
using ScaleMatrices = std::span<const TensorView>;

/// The bytes of the 128x4 layout of a matrix of this shape, which are a multiple of 512.
std::int64_t swizzled_bytes(const Dims& shape);

/// Writes the 128x4 layout of each matrix to the flat `swizzled`, one after another.
void swizzle_scales(ScaleMatrices plain, const TensorView& swizzled, const Launch& launch = {});

/// Fills each of `plain` from the flat tensor at the same index.
void unswizzle_scales(std::span<const TensorView> swizzled, ScaleMatrices plain, const Launch& launch = {});

/// Writes the scales of `quantized` as format `to` has them for the same data. That is `from` in another layout, or
/// MXFP8 if `from` is fp8_1x128 or fp8_128x128 with scales that are powers of two.
void convert_scales(const Format& from, const QuantizedView& quantized, const Format& to, const TensorView& scales,
                    const Launch& launch = {});

struct ScaleUpdate {
  Format format{FormatKind::fp8_tensor};  // or nvfp4
  int margin = 0;                         // the largest magnitude maps to 2^-margin of the range
  bool most_recent = false;               // take the newest entry, not the largest
};

/// Delayed scaling. `history` is [length] or [length, tensors], and calls fold their amax into its first row. Each
/// decode scale is set from its finite entries, unless none is positive. Then the oldest entry goes, and the first row
/// is zero.
void update_scales(const ScaleUpdate& update, const TensorView& history, const TensorView& scales,
                   const Launch& launch = {});

}  // namespace preamp
