// Operands whose neighbours in memory are in the next row. Reading one such row would touch a cache line for every
// element, so a band of rows at a time is copied to a dense buffer, and results are copied back from one.
#pragma once

#include "kernels/row_pass.h"

namespace preamp::cpu {

/// What one thread needs for the pass; 0 if no operand gains by a copy.
i64 band_bytes(const RowPass& pass);

class Bands {
 public:
  Bands(const RowPass& pass, u8* memory);

  [[nodiscard]] const RowPass& original() const { return original_; }
  /// The same pass on the copies. It is valid for the rows of the current band.
  [[nodiscard]] const RowPass& pass() const { return copied_; }

  /// Copies in the inputs of a band that starts at `begin`, and returns its end.
  i64 open(i64 begin, i64 end);
  /// Copies out its results.
  void close() const;

 private:
  void copy(int slot, bool inward) const;

  const RowPass& original_;
  RowPass copied_;
  u8* buffer_[kSlots] = {};
  RowSpan band_{};
};

}  // namespace preamp::cpu
