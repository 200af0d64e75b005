// The constants of a rotation, in the forms in which the back ends read them.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "numerics/lanes.h"
#include "src/rotation/constructions.h"

namespace preamp::rotation {

/// Words that never change.
struct Table {
  explicit Table(std::vector<u32> contents) : words(std::move(contents)) {}

  [[nodiscard]] const u8* bytes() const { return reinterpret_cast<const u8*>(words.data()); }

  std::vector<u32> words;
  /// What a back end keeps for each device, for as long as the table lives.
  mutable std::map<int, std::shared_ptr<void>> copies;
  mutable std::mutex mutex;
};

/// A bit for each position of a sign_period, set where the sign is negative.
std::shared_ptr<const Table> make_signs(std::span<const int> signs);

/// The matrix that a pass multiplies by: a factor, or its transpose.
struct Matrix {
  Factor factor;
  bool transposed = false;

  auto operator<=>(const Matrix&) const = default;
};

// These three are built at their first use, and kept for the life of the process.

/// Floats, a column after another. Each entry stands `repeats` times, and a column is padded to a coefficient_pitch.
const Table& coefficients(Matrix matrix, int repeats);

/// A byte for each kRunsPerPattern entries of a row, with a bit for each that is negative.
const Table& sign_patterns(Matrix matrix);

/// The sign bits of the matrix times Sylvester's, of this order, where `fragment_bit` says. An order less than the
/// factor's takes its corner.
const Table& fragment_bits(Matrix matrix, int order);

}  // namespace preamp::rotation
