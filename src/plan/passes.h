// Turns a call into passes over rows, having checked all of it. Pure functions: no data is read and no device asked.
#pragma once

#include <optional>

#include "kernels/row_pass.h"
#include "preamp/preamp.h"

namespace preamp::plan {

RowPass plan_transform(const Recipe& recipe, const Operands& operands, const TensorView& workspace);

RowPass plan_dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out);

/// The pass that must run before one whose tensor-wide scale is measured. It writes only `amax`.
RowPass measuring_pass(RowPass pass);

}  // namespace preamp::plan
