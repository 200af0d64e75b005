// The values of a row, as a function of the column: from an operand where it lies, or from a buffer.
#pragma once

#include "src/cpu/row_io.h"
#include "src/cpu/rows.h"

namespace preamp::cpu::PREAMP_ISA {

/// A row of adjacent items, in whole vectors.
template <DType kType>
struct DenseRow {
  const u8* start;

  PREAMP_INLINE Floats operator()(i64 column) const { return load_values<kType>(start + column * item_bytes(kType)); }
};

/// The same for any width. A padded copy stands in for the row's last few items.
template <DType kType>
class PaddedRow {
  static constexpr int kItem = item_bytes(kType);

 public:
  using End = u8[kSumLanes * kItem];

  /// `filler` is the item to pad with.
  PREAMP_INLINE PaddedRow(const u8* start, int width, const u8* filler, End& end)
      : start_(start), end_(end), whole_(width & -kSumLanes) {
    for (i64 item = 0; item < kSumLanes; ++item) std::memcpy(end + item * kItem, filler, kItem);
    std::memcpy(end, start + whole_ * kItem, (width - whole_) * kItem);
  }

  PREAMP_INLINE Floats operator()(i64 column) const {
    return load_values<kType>(column < whole_ ? start_ + column * kItem : end_ + (column - whole_) * kItem);
  }

 private:
  const u8* start_;
  const u8* end_;
  i64 whole_;
};

/// A row in fp32 that stays in cache from stage to stage. Between stages its padding is zero.
struct RowBuffer {
  float* values;
  int width;
  int padded;
  Lookahead* ahead;

  PREAMP_INLINE Floats operator()(i64 column) const { return load<Floats>(values + column); }

  PREAMP_INLINE void fill_padding(float value) const {
    // By whole vectors, since loading one waits long for narrower stores.
    for (int column = width & -kLanes; column < padded; column += kLanes)
      store(values + column, lane_indices() < width - column ? (*this)(column) : splat<Floats>(value));
  }

  /// Replaces the row by `produce(column)`, rounded to kType.
  template <DType kType = DType::float32, class Produce>
  [[gnu::flatten]] void assign(const Produce& given) const {
    const Produce produce = given;
    const RowBuffer row = *this;
    for_whole_vectors(row.padded, ahead->take<1, item_bytes(kType)>(row.padded), produce,
                      [=](i64 column, Floats values) { store(row.values + column, round_to<kType>(values)); });
    fill_padding(0);
  }

  template <class Produce>
  void assign_as(DType type, const Produce& produce) const {
    with_floating(type, [&]<DType kType> { assign<kType>(produce); });
  }

  /// Writes a row that has been rounded to the destination's type already.
  void copy_to(const Strip& strip) const {
    if (strip.type != DType::bfloat16) return write_floats(strip, *ahead, *this);
    store_row<DType::bfloat16>(strip, *ahead, *this,
                               [](u8* memory, Floats values) { store_upper_halves(memory, to_bits(values)); });
  }
};

/// The columns of row `index` that a buffer holds.
struct Segment {
  const RowPass& pass;
  i64 index;
  int begin;
  const RowBuffer& row;

  [[nodiscard]] PREAMP_INLINE Strip strip(Slot slot) const { return {pass, slot, index, begin, row.width}; }
};

}  // namespace preamp::cpu::PREAMP_ISA
