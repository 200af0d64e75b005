// Reads and writes one row of an operand, a vector at a time.
#pragma once

#include "kernels/row_pass.h"
#include "src/cpu/simd.h"

namespace preamp::cpu::PREAMP_ISA {

/// Calls `visit.operator()<value>()`, for the one of kChoices that `value` is.
template <auto... kChoices, class Value, class Visit>
PREAMP_INLINE void with_constant(Value value, Visit visit) {
  static_cast<void>(((value == kChoices && (visit.template operator()<kChoices>(), true)) || ...));
}

template <class Visit>
PREAMP_INLINE void with_floating(DType type, Visit visit) {
  with_constant<DType::bfloat16, DType::float16, DType::float32>(type, visit);
}

template <class Visit>
PREAMP_INLINE void with_element(DType type, Visit visit) {
  with_constant<DType::float8_e4m3, DType::float8_e5m2, DType::float4_e2m1x2, DType::int8>(type, visit);
}

/// One row of an operand.
struct Strip {
  u8* start;
  i64 stride;  // bytes between items
  int width;
  DType type;

  Strip(const RowPass& pass, Slot slot, i64 row)
      : start(row_start(pass.arguments, pass.stages.outer_axes, slot, row)),
        stride(pass.arguments.column_stride[slot]),
        width(pass.stages.width),
        type(pass.stages.type[slot]) {}
};

/// A row to write. Writing is the longest step and reads no memory, so it prefetches the next row's inputs.
struct Destination : Strip {
  Strip next_input;
  Strip next_second;

  Destination(const RowPass& pass, Slot slot, i64 row)
      : Strip(pass, slot, row),
        next_input(pass, pass.stages.task == Task::dequantize ? kCodes : kInput, row + 1),
        next_second(pass.stages.type[kSecond] == DType::none ? next_input : Strip(pass, kSecond, row + 1)) {}

  PREAMP_INLINE void prefetch(i64 column) const {
    __builtin_prefetch(next_input.start + column * next_input.stride, 0, 2);
    __builtin_prefetch(next_second.start + column * next_second.stride, 0, 2);
  }
};

/// Calls `direct(column, memory)` for each whole vector of adjacent items. The rest, a tail or strided items, go
/// through a copy that is padded with zeros.
template <DType kType, class Row, class Direct>
PREAMP_INLINE void for_each_vector(const Row strip, Direct direct) {
  constexpr bool kWrites = std::is_same_v<Row, Destination>;
  constexpr int kItem = item_bytes(kType);
  constexpr int kGroup = 32;
  constexpr int kPerItem = elements_per_item(kType);
  const int adjacent = strip.stride == kItem ? strip.width & -kGroup : 0;
  for (i64 column = 0; column < adjacent; column += kGroup) {
    if constexpr (kWrites) strip.prefetch(column);
    PREAMP_UNROLL
    for (i64 at = 0; at < kGroup; at += kLanes) direct(column + at, strip.start + (column + at) / kPerItem * kItem);
  }
  for (i64 column = adjacent; column < strip.width; column += kLanes) {
    u8 copy[sizeof(Floats)] = {};
    const i64 items = at_most(strip.width - column, kLanes) / kPerItem;
    u8* const first = strip.start + column / kPerItem * strip.stride;
    for (i64 i = 0; i < items && !kWrites; ++i) std::memcpy(copy + i * kItem, first + i * strip.stride, kItem);
    direct(column, copy);
    for (i64 i = 0; i < items && kWrites; ++i) std::memcpy(first + i * strip.stride, copy + i * kItem, kItem);
  }
}

template <DType kType, class Consume>
[[gnu::flatten]] void read_row(const Strip& strip, Consume consume) {
  for_each_vector<kType>(strip, [=](i64 column, u8* memory) { consume(column, load_values<kType>(memory)); });
}

template <DType kType, class Produce>
[[gnu::flatten]] void write_row(const Destination& strip, Produce produce) {
  for_each_vector<kType>(strip, [=](i64 column, u8* memory) { store_values<kType>(memory, produce(column)); });
}

inline void read_floats(const Strip& strip, float* values) {
  with_floating(strip.type, [&]<DType kType> {
    read_row<kType>(strip, [=](i64 column, Floats vector) { store(values + column, vector); });
  });
}

template <class Produce>
void write_floats(const Destination& strip, Produce produce) {
  with_floating(strip.type, [&]<DType kType> { write_row<kType>(strip, produce); });
}

/// A row in fp32 that stays in cache from stage to stage. Between stages its padding is zero.
struct RowBuffer {
  float* values;
  int width;
  int padded;

  PREAMP_INLINE Floats operator()(i64 column) const { return load<Floats>(values + column); }

  void fill_padding(float value) const {
    for (int column = width; column < padded; ++column) values[column] = value;
  }

  /// Replaces the row by `produce(column)`, rounded to kType.
  template <DType kType = DType::float32, class Produce>
  [[gnu::flatten]] void assign(Produce produce) const {
    const RowBuffer row = *this;
    _Pragma("GCC unroll 2") for (i64 column = 0; column < row.padded; column += kLanes) {
      store(row.values + column, round_to<kType>(produce(column)));
    }
    fill_padding(0);
  }

  /// Writes a row that has been rounded to the destination's type already.
  [[gnu::flatten]] void copy_to(const Destination& strip) const {
    if (strip.type != DType::bfloat16) return write_floats(strip, *this);
    for_each_vector<DType::bfloat16>(
        strip, [row = *this](i64 column, u8* memory) { store_upper_halves(memory, to_bits(row(column))); });
  }
};

}  // namespace preamp::cpu::PREAMP_ISA
