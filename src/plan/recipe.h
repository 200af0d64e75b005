// Checks a recipe, and adds the stages that forward and backward calls share.
#pragma once

#include "src/plan/call.h"

namespace preamp::plan {

/// The recipe with its format resolved.
Recipe checked_recipe(Recipe recipe);

std::string_view input_name(const Recipe& recipe);

/// Whether the norm's gate multiplies its input, which makes it the first stage.
bool gates_input(const Recipe& recipe, const Operands& operands);

/// A call with no stages yet.
Call start_call(const Recipe& recipe, std::string_view name, const TensorView& input);

/// Checks a floating operand of the input's shape.
void check_like_input(std::string_view name, const TensorView& view, const Call& call);

/// Checks an operand that has one value for each column. It may be absent, as may those of the next two.
void check_affine(std::string_view name, const TensorView& view, const Call& call);
/// The same, or with values of its own along any of the other axes.
void check_modulation(std::string_view name, const TensorView& view, const Call& call);
/// One value for each row.
void check_statistic(std::string_view name, const TensorView& view, const Call& call);

/// The first stage, unless it adds a residual.
void add_gate(Call& call, const Recipe& recipe, const Operands& operands, bool has_residual);
void add_norm(Call& call, const Recipe& recipe, const Operands& operands, bool has_residual);

/// Settles what follows from the dtypes and strides of every operand but the statistics.
void choose_back_end(Call& call, Backend backend);

}  // namespace preamp::plan
