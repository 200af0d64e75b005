// Inputs and comparisons for your own tests, on tensors in host memory with any strides and any dtype.
#pragma once

#include <cstdint>
#include <optional>

#include "preamp/tensor.h"

namespace preamp::test {

struct Fill {
  std::uint64_t seed = 0;
  double low = -1;  // values are uniform from here to `high`, and then rounded; for integers, both are included
  double high = 1;
  /// Positions of axis 1 from this one on get zero, as in INT8 tensors whose channels are padded to a multiple of 4
  /// or 32.
  std::optional<std::int64_t> channels;
};

/// An element's value follows from the seed and its index among the real channels: not from strides or padding.
void fill(const TensorView& tensor, const Fill& values = {});

/// `out = alpha * in + beta * out`, rounded to nearest and saturating at the range of its dtype. With a beta of zero,
/// `out` is not read.
void blend(double alpha, const TensorView& in, double beta, const TensorView& out);

struct Tolerance {
  double absolute = 0;
  double relative = 0;
};

/// Two NaNs, or two equal infinities, agree. Otherwise an error with either is infinite.
struct Comparison {
  std::int64_t mismatches = 0;  // errors over `absolute + relative * |expected|`
  double largest_error = 0;
  Dims worst_index;          // of that error
  double relative_norm = 0;  // the norm of the errors over that of the finite expected values
};

/// The dtypes may differ. An FP4 tensor counts as twice as wide as its shape, here and in `blend`.
Comparison compare(const TensorView& actual, const TensorView& expected, Tolerance tolerance = {});

}  // namespace preamp::test
