// Checks a recipe, alone and against the inputs of a call.
#pragma once

#include "kernels/row_pass.h"
#include "preamp/preamp.h"

namespace preamp::plan {

/// The recipe with its format resolved.
Recipe checked_recipe(Recipe recipe);

std::string_view input_name(const Recipe& recipe);

Quantizer quantizer_of(const Format& resolved);

/// What the recipe computes on these inputs. The outputs' slots and `outer_axes` are left for the caller.
Stages stages_of(const Recipe& recipe, const Operands& operands);

OutputSpecs outputs_of(const Recipe& recipe, const Stages& stages, const Dims& shape);

}  // namespace preamp::plan
