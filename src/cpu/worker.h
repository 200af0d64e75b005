// The row buffers of one thread, and what it prepares once for all its rows.
#pragma once

#include "numerics/activations.h"
#include "src/cpu/rotate.h"
#include "src/cpu/rows.h"

namespace preamp::cpu::PREAMP_ISA {

class Worker {
 protected:
  Worker(const RowPass& pass, const RowRange& range) : pass_(pass), stages_(pass.stages), range_(range) {
    for (const RowBuffer& values : {row_, second_, third_, fourth_, weight_, bias_}) values.fill_padding(0);
    if (stages_.norm != NormKind::none) {
      read_gain(weight_, kWeight, 0, stages_.zero_centered != 0);
      if (stages_.task != Task::backward || has(kOutputGate) || has(kAdaScale)) read_offset(bias_, kBias, 0);
    }
    if (stages_.rotation.matrix != DType::none) {
      float* const own = range.scratch + kScratchBuffers * scratch_pitch(stages_.width);
      read_coefficients(pass, ahead_, own);
      matrix_ = reinterpret_cast<const u8*>(own);
    }
  }

  [[nodiscard]] bool has(Slot slot) const { return stages_.has(slot); }

  /// An operand's row, or its present segment.
  [[nodiscard]] PREAMP_INLINE Strip strip(Slot slot, i64 index) const {
    return {pass_, slot, index, begin_, row_.width};
  }

  /// Whether the row is wider than a segment, and nothing but a norm or a scale would tie its segments together.
  [[nodiscard]] bool may_cut() const {
    const Rotator& rotator = stages_.rotation;
    return stages_.width > kSegment && stages_.outer_column_axes == 0 && kSegment % at_least(rotator.block, 1) == 0 &&
           kSegment % at_least(rotator.signs, 1) == 0;
  }

  /// Calls `run()` with the buffers narrowed to each segment in turn. Writing buffers that outgrow the nearest cache
  /// takes as long as writing memory.
  template <class Run>
  PREAMP_INLINE void for_each_segment(Run run) {
    for (int begin = 0; begin < stages_.width; begin += kSegment) {
      enter(begin);
      run();
    }
  }

  // NOLINTBEGIN(modernize-use-nodiscard): they fill the buffer that they return
  RowBuffer read(const RowBuffer values, Slot slot, i64 index) const {
    read_floats(strip(slot, index), ahead_, values.values);
    return values;
  }

  /// These two change nothing if their operand is absent.
  RowBuffer read_gain(const RowBuffer values, Slot slot, i64 index, bool plus_one) const {
    if (!has(slot)) return fill(values, 1.F);
    read(values, slot, index);
    if (plus_one) values.assign([=](i64 column) { return values(column) + 1.F; });
    return values;
  }
  RowBuffer read_offset(const RowBuffer values, Slot slot, i64 index) const {
    return has(slot) ? read(values, slot, index) : fill(values, -0.F);
  }
  // NOLINTEND(modernize-use-nodiscard)

  static RowBuffer fill(const RowBuffer values, float value) {
    values.assign([=](i64) { return splat<Floats>(value); });
    return values;
  }
  static void multiply(const RowBuffer values, const RowBuffer by) {
    values.assign([=](i64 column) { return values(column) * by(column); });
  }

  /// Passes the rotated row to `emit`, as a function of the column.
  template <class Emit>
  void rotate(const RowBuffer values, const Emit& emit, const Strip* direct = nullptr) const {
    emit([mixed = PREAMP_ISA::rotate(pass_, values, spare_, matrix_, direct), gain = pass_.arguments.gain](i64 column) {
      return mixed(column) * gain;
    });
  }

  /// Passes the gated row to `emit`, as a function of the column.
  template <class Emit>
  static void apply_gate(Activation activation, const RowBuffer gate, const RowBuffer value, const Emit& emit) {
    with_activation(activation, [&]<Activation kGate> {
      emit([=](i64 column) { return activate<Math, kGate>(gate(column)) * value(column); });
    });
  }

  const RowPass& pass_;
  const Stages& stages_;
  const RowRange& range_;
  int begin_ = 0;  // of the segment
  mutable Lookahead ahead_{pass_, range_.scratch};
  RowBuffer row_ = buffer(0);
  RowBuffer second_ = buffer(1);
  RowBuffer weight_ = buffer(2);
  RowBuffer bias_ = buffer(3);
  RowBuffer third_ = buffer(4);
  RowBuffer fourth_ = buffer(5);
  RowBuffer spare_ = buffer(6);

 private:
  const u8* matrix_ = pass_.arguments.matrix;

  [[nodiscard]] int padded(int width) const {
    return round_up(width, at_least(block_length(stages_.quantizer.format), kSumLanes));
  }
  [[nodiscard]] RowBuffer buffer(i64 number) const {
    return {range_.scratch + number * scratch_pitch(stages_.width), stages_.width, padded(stages_.width), &ahead_};
  }

  void enter(int begin) {
    const int width = at_most(stages_.width - begin, kSegment);
    const int padded_width = padded(width);
    for (RowBuffer* vector : {&weight_, &bias_})
      *vector = {vector->values + begin - begin_, width, padded_width, &ahead_};
    for (RowBuffer* values : {&row_, &second_, &third_, &fourth_, &spare_}) {
      *values = {values->values, width, padded_width, &ahead_};
      values->fill_padding(0);
    }
    begin_ = begin;
  }
};

}  // namespace preamp::cpu::PREAMP_ISA
