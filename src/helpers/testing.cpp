#include "preamp/testing.h"

#include <random>

#include "src/helpers/elements.h"

namespace preamp::test {
namespace {

void check_same_shape(const char* name, const Elements& elements, const Elements& other) {
  if (elements.shape() != other.shape()) fail(name, " must have shape ", other.shape(), ", got ", elements.shape());
}

double error_between(double actual, double expected) {
  if (actual == expected || (std::isnan(actual) && std::isnan(expected))) return 0;
  const double error = std::abs(actual - expected);
  return std::isnan(error) ? std::numeric_limits<double>::infinity() : error;
}

}  // namespace

void fill(const TensorView& tensor, const Fill& values) {
  const Elements elements("tensor", tensor);
  const Dims& shape = elements.shape();
  const bool whole = elements.are_integers();
  const double low = whole ? std::ceil(values.low) : values.low;
  const double high = whole ? std::floor(values.high) : values.high;
  if (!std::isfinite(high - low) || high < low)
    fail("low and high must be finite, with a value from one to the other; got ", values.low, " and ", values.high);
  if (values.channels && (shape.rank() < 2 || *values.channels < 0 || *values.channels > shape[1]))
    fail("channels must be at most the size of axis 1 in shape ", shape, ", got ", *values.channels);
  // The standard fixes this generator's bits, but not those of its distributions.
  std::mt19937_64 generator(values.seed);
  elements.for_each_index([&](const Dims& index) {
    if (values.channels && index[1] >= *values.channels) return elements.set(index, 0);
    const double unit = static_cast<double>(generator() >> 11) * 0x1p-53;
    elements.set(index, whole ? low + std::floor(unit * (high - low + 1)) : low + unit * (high - low));
  });
}

void blend(double alpha, const TensorView& in, double beta, const TensorView& out) {
  const Elements source("in", in);
  const Elements target("out", out);
  check_same_shape("out", target, source);
  target.for_each_index([&](const Dims& index) {
    const double scaled = alpha * source.get(index);
    target.set(index, beta == 0 ? scaled : scaled + beta * target.get(index));
  });
}

Comparison compare(const TensorView& actual, const TensorView& expected, Tolerance tolerance) {
  const Elements got("actual", actual);
  const Elements wanted("expected", expected);
  check_same_shape("actual", got, wanted);
  Comparison comparison;
  double error_norm = 0;
  double expected_norm = 0;
  wanted.for_each_index([&](const Dims& index) {
    const double value = wanted.get(index);
    const double size = std::isfinite(value) ? std::abs(value) : 0;
    const double error = error_between(got.get(index), value);
    if (error > tolerance.absolute + tolerance.relative * size) ++comparison.mismatches;
    if (error > comparison.largest_error || comparison.worst_index.rank() == 0) {
      comparison.largest_error = error;
      comparison.worst_index = index;
    }
    error_norm = std::hypot(error_norm, error);
    expected_norm = std::hypot(expected_norm, size);
  });
  comparison.relative_norm = error_norm == 0 ? 0 : error_norm / expected_norm;
  return comparison;
}

}  // namespace preamp::test
