// Reads and writes one row of an operand, a vector at a time.
#pragma once

#include "src/cpu/convert.h"
#include "src/cpu/lookahead.h"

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

  /// Some columns of a row that is not folded, or else all.
  PREAMP_INLINE Strip(const RowPass& pass, Slot slot, i64 row, int begin, int columns) : Strip(pass, slot, row) {
    start += (elements_per_item(type) == 1 ? begin : begin / 2) * stride;
    width = columns;
  }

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

/// A loop's step computes these vectors side by side: one long chain after another would fill the processor's queues.
inline constexpr i64 kTogether = 4;
inline constexpr i64 kStepColumns = kTogether * kLanes;

/// Calls `finish(column, compute(column))` for the whole vectors before `end`.
template <class Share, class Compute, class Finish>
PREAMP_INLINE void for_whole_vectors(i64 end, const Share ahead, Compute compute, Finish finish) {
  i64 column = 0;
  for (; column + kStepColumns <= end; column += kStepColumns) {
    ahead.template prefetch<kStepColumns>(column);
    decltype(compute(column)) results[kTogether];
    PREAMP_UNROLL
    for (i64 v = 0; v < kTogether; ++v) results[v] = compute(column + v * kLanes);
    PREAMP_UNROLL
    for (i64 v = 0; v < kTogether; ++v) finish(column + v * kLanes, results[v]);
  }
  _Pragma("GCC unroll 1") for (; column + kLanes <= end; column += kLanes) finish(column, compute(column));
}

/// Calls `finish(column, memory, compute(column, memory))` for each vector of a row.
template <DType kType, bool kWrites, class Compute, class Finish>
PREAMP_INLINE void for_each_vector(const Strip strip, Lookahead& ahead, Compute compute, Finish finish) {
  constexpr int kItem = item_bytes(kType);
  const int adjacent = strip.stride == kItem && strip.folded == nullptr ? strip.width & -kLanes : 0;
  const auto memory_of = [&](u64 column) { return strip.start + column / elements_per_item(kType) * kItem; };
  // A loop that writes has a stage's arithmetic in it, and so time for more requests.
  const auto share = ahead.take<kWrites ? 2 : 1, at_least(kItem, 2) / (kWrites ? 1 : 2)>(strip.width);
  for_whole_vectors(
      adjacent, share, [&](i64 column) { return compute(column, memory_of(column)); },
      [&](i64 column, auto value) { finish(column, memory_of(column), value); });
  for (i64 column = adjacent; column < strip.width; column += kLanes) {
    move_vector<kType>(strip, column, !kWrites, kWrites,
                       [&](i64, u8* memory) { finish(column, memory, compute(column, memory)); });
  }
}

template <DType kType, class Consume>
[[gnu::flatten]] void read_row(const Strip& strip, Lookahead& ahead, const Consume& consume) {
  for_each_vector<kType, false>(
      strip, ahead, [](i64, const u8* memory) { return load_values<kType>(memory); },
      [=](i64 column, u8*, Floats values) { consume(column, values); });
}

/// Calls `store(memory, produce(column))`.
template <DType kType, class Produce, class Store>
[[gnu::flatten]] void store_row(const Strip& strip, Lookahead& ahead, const Produce& produce, Store store) {
  for_each_vector<kType, true>(
      strip, ahead, [=](i64 column, const u8*) { return produce(column); },
      [=](i64, u8* memory, auto values) { store(memory, values); });
}

template <DType kType, class Produce>
void write_row(const Strip& strip, Lookahead& ahead, const Produce& produce) {
  store_row<kType>(strip, ahead, produce, [](u8* memory, Floats values) { store_values<kType>(memory, values); });
}

inline void read_floats(const Strip& strip, Lookahead& ahead, float* values) {
  with_floating(strip.type, [&]<DType kType> {
    read_row<kType>(strip, ahead, [=](i64 column, Floats vector) { store(values + column, vector); });
  });
}

template <class Produce>
void write_floats(const Strip& strip, Lookahead& ahead, const Produce& produce) {
  with_floating(strip.type, [&]<DType kType> { write_row<kType>(strip, ahead, produce); });
}

}  // namespace preamp::cpu::PREAMP_ISA
