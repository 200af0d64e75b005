// Which matrix a size means. Stored checkpoints depend on this rule, so it may not change.
#pragma once

#include <cstdint>
#include <optional>

#include "preamp/enums.h"
#include "src/rotation/constructions.h"

namespace preamp::rotation {

/// The family's own matrix of this order, or else the first construction that gives one.
std::optional<Factor> factor_of_order(Family family, std::int64_t order);

/// The matrix that a Sylvester matrix extends to `size`, if there is one.
std::optional<Factor> default_factor(Family family, std::int64_t size);

/// The largest divisor of `size`, up to `limit`, that has a default factor.
std::int64_t largest_block(Family family, std::int64_t size, std::int64_t limit);

}  // namespace preamp::rotation
