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
      read_coefficients(pass, own);
      matrix_ = reinterpret_cast<const u8*>(own);
    }
  }

  [[nodiscard]] bool has(Slot slot) const { return stages_.has(slot); }

  // NOLINTBEGIN(modernize-use-nodiscard): they fill the buffer that they return
  RowBuffer read(const RowBuffer values, Slot slot, i64 index) const {
    read_floats(Strip(pass_, slot, index), values.values);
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
    emit([mixed = PREAMP_ISA::rotate(pass_, values, buffer(kScratchBuffers - 1), matrix_, direct),
          gain = pass_.arguments.gain](i64 column) { return mixed(column) * gain; });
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
  const RowBuffer row_ = buffer(0);
  const RowBuffer second_ = buffer(1);
  const RowBuffer weight_ = buffer(2);
  const RowBuffer bias_ = buffer(3);
  const RowBuffer third_ = buffer(4);
  const RowBuffer fourth_ = buffer(5);

 private:
  const u8* matrix_ = pass_.arguments.matrix;

  [[nodiscard]] RowBuffer buffer(i64 number) const {
    const int unit = at_least(block_length(stages_.quantizer.format), kSumLanes);
    return {range_.scratch + number * scratch_pitch(stages_.width), stages_.width, round_up(stages_.width, unit)};
  }
};

}  // namespace preamp::cpu::PREAMP_ISA
