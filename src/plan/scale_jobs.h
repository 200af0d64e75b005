// Checks the calls on scales alone, and turns them into jobs.
#pragma once

#include <functional>

#include "kernels/scale_jobs.h"
#include "preamp/scales.h"

namespace preamp::plan {

/// Checks everything, then visits as few lists as hold the jobs. `swizzled` is one tensor for each matrix, unless
/// `to_swizzled`: then it is one for all.
void for_each_swizzle_list(ScaleMatrices plain, std::span<const TensorView> swizzled, bool to_swizzled,
                           const std::function<void(const SwizzleList<>&)>& visit);

ConversionJob check_conversion(const Format& from, const QuantizedView& quantized, const Format& to,
                               const TensorView& scales);

HistoryJob check_history(const ScaleUpdate& update, const TensorView& history, const TensorView& scales);

}  // namespace preamp::plan
