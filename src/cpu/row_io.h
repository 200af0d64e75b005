// Reads and writes one row of an operand, a vector at a time.
#pragma once

#include <array>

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

template <class Visit>
PREAMP_INLINE void with_activation(Activation activation, Visit visit) {
  with_constant<Activation::silu, Activation::gelu, Activation::gelu_tanh, Activation::sigmoid>(activation, visit);
}

/// One row of an operand.
struct Strip {
  u8* start;
  i64 stride;  // bytes between items
  int width;
  DType type;
  Slot slot;
  const RowPass* folded;  // if the stride holds only within runs of items

  PREAMP_INLINE Strip(const RowPass& pass, Slot slot, i64 row)
      : start(row_start(pass.arguments, pass.stages.outer_row_axes, slot, row)),
        stride(pass.arguments.column_stride[slot]),
        width(pass.stages.width),
        type(pass.stages.type[slot]),
        slot(slot),
        folded(is_folded(pass.stages, pass.arguments, slot) ? &pass : nullptr) {}

  /// One that belongs to no slot.
  PREAMP_INLINE Strip(u8* start, i64 stride, int width, DType type)
      : start(start), stride(stride), width(width), type(type), slot(kInput), folded(nullptr) {}

  [[nodiscard]] PREAMP_INLINE u8* address(i64 item) const {
    return start + (folded != nullptr ? column_offset(folded->stages, folded->arguments, slot, item) : item * stride);
  }
  [[nodiscard]] PREAMP_INLINE bool is_one_run(i64 item, i64 count) const {
    if (folded == nullptr) return true;
    const i64 run = folded->arguments.outer[folded->stages.outer_row_axes].inner_size;
    return item % run + count <= run;
  }
};

/// The next row of an input. A wide one would leave the cache before its turn, so this one stands in for it.
struct Upcoming {
  const u8* start;
  i64 stride;

  PREAMP_INLINE Upcoming(const RowPass& pass, int place, i64 row) {
    const Slot slot = input(pass.stages, place);
    start = row_start(pass.arguments, pass.stages.outer_row_axes, slot, pass.stages.width <= 65536 ? row + 1 : row);
    stride = pass.arguments.column_stride[slot];
  }

  /// The input that a pass reads at this place in its order, or else an earlier one.
  PREAMP_INLINE static Slot input(const Stages& stages, int place) {
    const auto or_else = [&](Slot slot, Slot otherwise) { return stages.has(slot) ? slot : otherwise; };
    if (stages.task == Task::dequantize) return kCodes;
    if (stages.task != Task::backward) return place == 0 ? kInput : or_else(place == 1 ? kSecond : kOutputGate, kInput);
    if (place < 2) return place == 0 ? gradient_of(kResult) : stages.saved();
    return or_else(gradient_of(kSum), or_else(stages.gate != Activation::none ? kSecond : kOutputGate, stages.saved()));
  }
};

/// A row to write. Writing is the longest step and reads no memory, so it prefetches the next row's inputs.
struct Destination : Strip {
  std::array<Upcoming, 3> inputs;

  PREAMP_INLINE Destination(const RowPass& pass, Slot slot, i64 row)
      : Strip(pass, slot, row), inputs{Upcoming(pass, 0, row), Upcoming(pass, 1, row), Upcoming(pass, 2, row)} {}

  PREAMP_INLINE void prefetch(i64 column) const {
    PREAMP_UNROLL
    for (const Upcoming& input : inputs) __builtin_prefetch(input.start + column * input.stride, 0, 2);
  }
};

/// Calls `direct(column, memory)` on a copy of a vector's items, padded with zeros.
template <DType kType, class Direct>
PREAMP_INLINE void move_vector(const Strip strip, i64 column, bool reads, bool writes, Direct direct) {
  constexpr int kItem = item_bytes(kType);
  alignas(Floats) u8 copy[sizeof(Floats)];
  const i64 item = column / elements_per_item(kType);
  const i64 items = at_most(strip.width - column, kLanes) / elements_per_item(kType);
  const bool one_run = strip.is_one_run(item, items);
  const bool adjacent = one_run && strip.stride == kItem;
  u8* const first = strip.address(item);
  const auto address = [&](i64 i) { return one_run ? first + i * strip.stride : strip.address(item + i); };
  store(copy, adjacent && reads ? load_bytes(first, items * kItem) : Ints{});
  for (i64 i = 0; i < items && reads && !adjacent; ++i) std::memcpy(copy + i * kItem, address(i), kItem);
  direct(column, copy);
  if (adjacent && writes) store_bytes<kLanes / elements_per_item(kType) * kItem>(first, copy, items * kItem);
  for (i64 i = 0; i < items && writes && !adjacent; ++i) std::memcpy(address(i), copy + i * kItem, kItem);
}

/// The same for each vector of a row.
template <DType kType, class Row, class Direct>
PREAMP_INLINE void for_each_vector(const Row strip, Direct direct) {
  constexpr bool kWrites = std::is_same_v<Row, Destination>;
  constexpr int kItem = item_bytes(kType);
  constexpr int kGroup = 32;
  constexpr int kPerItem = elements_per_item(kType);
  const int adjacent = strip.stride == kItem && strip.folded == nullptr ? strip.width & -kGroup : 0;
  for (i64 column = 0; column < adjacent; column += kGroup) {
    if constexpr (kWrites) strip.prefetch(column);
    if constexpr (kWrites && kItem == sizeof(float)) strip.prefetch(column + kGroup / 2);
    PREAMP_UNROLL
    for (i64 at = 0; at < kGroup; at += kLanes) direct(column + at, strip.start + (column + at) / kPerItem * kItem);
  }
  for (i64 column = adjacent; column < strip.width; column += kLanes)
    move_vector<kType>(strip, column, !kWrites, kWrites, direct);
}

template <DType kType, class Consume>
[[gnu::flatten]] void read_row(const Strip& strip, Consume consume) {
  for_each_vector<kType>(strip, [=](i64 column, u8* memory) { consume(column, load_values<kType>(memory)); });
}

template <DType kType, class Produce>
[[gnu::flatten]] void write_row(const Destination& strip, const Produce& produce) {
  for_each_vector<kType>(strip, [=](i64 column, u8* memory) { store_values<kType>(memory, produce(column)); });
}

inline void read_floats(const Strip& strip, float* values) {
  with_floating(strip.type, [&]<DType kType> {
    read_row<kType>(strip, [=](i64 column, Floats vector) { store(values + column, vector); });
  });
}

template <class Produce>
void write_floats(const Destination& strip, const Produce& produce) {
  with_floating(strip.type, [&]<DType kType> { write_row<kType>(strip, produce); });
}

/// A row of adjacent items, read where it lies.
template <DType kType>
struct DenseRow {
  const u8* start;

  PREAMP_INLINE Floats operator()(i64 column) const { return load_values<kType>(start + column * item_bytes(kType)); }
};

/// A row in fp32 that stays in cache from stage to stage. Between stages its padding is zero.
struct RowBuffer {
  float* values;
  int width;
  int padded;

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
    _Pragma("GCC unroll 2") for (i64 column = 0; column < row.padded; column += kLanes) {
      store(row.values + column, round_to<kType>(produce(column)));
    }
    fill_padding(0);
  }

  template <class Produce>
  void assign_as(DType type, const Produce& produce) const {
    with_floating(type, [&]<DType kType> { assign<kType>(produce); });
  }

  /// Writes a row that has been rounded to the destination's type already.
  [[gnu::flatten]] void copy_to(const Destination& strip) const {
    if (strip.type != DType::bfloat16) return write_floats(strip, *this);
    for_each_vector<DType::bfloat16>(
        strip, [row = *this](i64 column, u8* memory) { store_upper_halves(memory, to_bits(row(column))); });
  }
};

}  // namespace preamp::cpu::PREAMP_ISA
