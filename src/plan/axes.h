// Sets of a tensor's axes.
#pragma once

#include "preamp/tensor.h"

namespace preamp::plan {

class Axes {
 public:
  Axes() = default;
  static Axes last_of(const Dims& shape) { return Axes(1U << (shape.rank() - 1)); }
  /// Throws ValueError unless `dims` names at least one axis of `shape`, and none twice.
  static Axes named(const Dims& dims, const Dims& shape);

  [[nodiscard]] bool has(int axis) const { return (bits_ >> axis & 1) != 0; }
  void add(int axis) { bits_ |= 1U << axis; }
  Axes operator~() const { return Axes(~bits_); }
  bool operator==(const Axes&) const = default;

  /// The sizes of these axes alone.
  [[nodiscard]] Dims sizes_in(const Dims& shape) const;
  /// `shape` with ones on the other axes.
  [[nodiscard]] Dims kept_in(const Dims& shape) const;
  [[nodiscard]] std::int64_t count_in(const Dims& shape) const { return kept_in(shape).product(); }

 private:
  explicit Axes(unsigned bits) : bits_(bits) {}

  unsigned bits_ = 0;
};

}  // namespace preamp::plan
