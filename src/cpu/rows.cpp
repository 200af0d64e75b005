// Runs the stages of a pass, one after another, on each row of a range.
#include "src/cpu/rows.h"

#include "numerics/activations.h"
#include "src/cpu/normalize.h"
#include "src/cpu/quantize.h"
#include "src/cpu/rotate.h"

namespace preamp::cpu::PREAMP_ISA {
namespace {

class RowWorker {
 public:
  RowWorker(const RowPass& pass, const RowRange& range) : pass_(pass), stages_(pass.stages), range_(range) {
    row_.fill_padding(0);
    second_.fill_padding(0);
    if (stages_.norm != NormKind::none) {
      read_affine(weight_, kWeight, 1.F);
      read_affine(bias_, kBias, -0.F);
      if (stages_.zero_centered != 0) weight_.assign([this](i64 column) { return weight_(column) + 1.F; });
    }
    if (stages_.rotation != 0) {
      fill_factors(before_, pass.arguments, 1.F / static_cast<float>(stages_.rotation), stages_.signs_first != 0);
      fill_factors(after_, pass.arguments, pass.arguments.gain, stages_.signs_last != 0);
    }
  }

  [[nodiscard]] int run(i64 index) const {
    if (stages_.task == Task::dequantize) {
      dequantize(pass_, index, row_, scales_.values, range_.global);
      return 0;
    }
    if (!transform(index)) return 0;
    if (stages_.task == Task::measure) return amax_of(row_);
    if (has(kResult)) row_.copy_to(Destination(pass_, kResult, index));
    if (has(kCodes)) quantize(pass_, index, row_, scales_.values, range_.global);
    return 0;
  }

 private:
  [[nodiscard]] bool has(Slot slot) const { return stages_.type[slot] != DType::none; }

  [[nodiscard]] RowBuffer buffer(i64 number) const {
    const int unit = at_least(block_length(stages_.quantizer.format), kSumLanes);
    return {range_.scratch + number * scratch_pitch(stages_.width), stages_.width, round_up(stages_.width, unit)};
  }

  void read_affine(const RowBuffer& values, Slot slot, float absent) const {
    values.fill_padding(0);
    if (has(slot)) {
      read_floats(Strip(pass_, slot, 0), values.values);
    } else {
      values.assign([=](i64) { return splat<Floats>(absent); });
    }
  }

  void add_residual(i64 index) const {
    const Strip residual(pass_, kSecond, index);
    with_floating(residual.type, [&]<DType kType> {
      read_row<kType>(residual, [row = row_](i64 column, Floats values) {
        store(row.values + column, round_to<kType>(row(column) + values));
      });
    });
    if (has(kSum)) row_.copy_to(Destination(pass_, kSum, index));
  }

  /// Every stage before the quantizer. Returns false if the last of them wrote the only output itself.
  [[nodiscard]] bool transform(i64 index) const {
    const bool gates = stages_.gate != Activation::none;
    const bool normalizes = stages_.norm != NormKind::none;
    const bool rotates = stages_.rotation != 0;
    const bool only_result = has(kResult) && !has(kCodes);
    const auto emitter = [&](DType type, bool last) {
      return [=, this](auto produce) {
        if (last && only_result) return write_floats(Destination(pass_, kResult, index), produce);
        with_floating(type, [&]<DType kType> { row_.assign<kType>(produce); });
      };
    };

    read_floats(Strip(pass_, kInput, index), row_.values);
    if (gates) {
      read_floats(Strip(pass_, kSecond, index), second_.values);
      const auto emit = emitter(stages_.combined, !normalizes && !rotates);
      with_constant<Activation::silu, Activation::gelu, Activation::gelu_tanh>(stages_.gate, [&]<Activation kGate> {
        emit([gate = row_, up = second_](i64 column) { return activate<Math, kGate>(gate(column)) * up(column); });
      });
    } else if (has(kSecond)) {
      add_residual(index);
    }
    if (normalizes) normalize(stages_, pass_.arguments.eps, row_, weight_, bias_, emitter(stages_.result, !rotates));
    if (rotates) rotate(stages_.rotation, row_, before_, after_, emitter(stages_.result, true));
    return !only_result || !(gates || normalizes || rotates);
  }

  const RowPass& pass_;
  const Stages& stages_;
  const RowRange& range_;
  const RowBuffer row_ = buffer(0);
  const RowBuffer second_ = buffer(1);
  const RowBuffer weight_ = buffer(2);
  const RowBuffer bias_ = buffer(3);
  const RowBuffer scales_ = buffer(4);
  const RowBuffer before_ = buffer(5);
  const RowBuffer after_ = buffer(kScratchBuffers - 1);
};

}  // namespace

int run_rows(const RowPass& pass, const RowRange& range) {
  const RowWorker worker(pass, range);
  int amax = 0;
  for (i64 index = range.begin; index < range.end; ++index) {
    if (index < pass.arguments.rows) {
      amax = at_least(amax, worker.run(index));
    } else {
      RowScales(pass, index).zero_row();
    }
  }
  return amax;
}

}  // namespace preamp::cpu::PREAMP_ISA
