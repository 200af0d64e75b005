// Runs the stages of a forward pass, one after another, on each row of a range.
#include "src/cpu/normalize.h"
#include "src/cpu/quantize.h"
#include "src/cpu/worker.h"

namespace preamp::cpu::PREAMP_ISA {
namespace {

class Forward : Worker {
 public:
  Forward(const RowPass& pass, const RowRange& range) : Worker(pass, range) {}

  [[nodiscard]] int run(i64 index) const {
    if (stages_.task == Task::dequantize) {
      dequantize(pass_, index, row_, third_.values, range_.global);
      return 0;
    }
    if (!transform(index)) return 0;
    if (has(kResult)) row_.copy_to(Destination(pass_, kResult, index));
    if (has(kCodes))
      quantize(pass_, index, row_, stages_.quantizer.square != 0 ? peaks_of_square(index) : row_, third_.values,
               range_.global);
    return stages_.folds_amax != 0 ? amax_of(row_) : 0;
  }

 private:
  /// Each column's largest magnitude, over the rows of this one's square blocks. No stage comes before those.
  [[nodiscard]] RowBuffer peaks_of_square(i64 index) const {
    const int height = block_length(stages_.quantizer.format);
    const i64 top = index & -i64{height};
    if (index != top && index != range_.begin) return fourth_;
    const RowPass& whole = range_.bands != nullptr ? range_.bands->original() : pass_;
    const RowBuffer peaks = fill(fourth_, 0);
    for (i64 row = top; row < at_most(top + height, valid_rows(stages_, pass_.arguments)); ++row) {
      read_floats(Strip(whole, kInput, row), second_.values);
      peaks.assign([=, other = second_](i64 column) {
        return from_bits<Floats>(larger(to_bits(peaks(column)), magnitude_bits(other(column))));
      });
    }
    return peaks;
  }

  void add_residual(i64 index) const {
    if (has(kResidualGate)) multiply(row_, read(second_, kResidualGate, index));
    const Strip residual(pass_, kSecond, index);
    with_floating(residual.type, [&]<DType kType> {
      read_row<kType>(residual, [row = row_](i64 column, Floats values) {
        store(row.values + column, round_to<kType>(row(column) + values));
      });
    });
    if (has(kSum)) row_.copy_to(Destination(pass_, kSum, index));
  }

  /// Rounds a stage's values, which are a function of the column. The last stage may write the only output itself.
  struct Emitter {
    const Forward& forward;
    i64 index;
    DType type;
    bool writes;

    template <class Produce>
    void operator()(Produce produce) const {
      if (writes) return write_floats(Destination(forward.pass_, kResult, index), produce);
      forward.row_.assign_as(type, produce);
    }
  };

  void normalize(i64 index, const Emitter& emit) const {
    const Measured measured(stages_, pass_.arguments.eps, row_);
    if (has(kMean)) store(Strip(pass_, kMean, index).start, measured.statistics().mean);
    if (has(kInverseRms)) store(Strip(pass_, kInverseRms, index).start, measured.statistics().inverse_rms);
    const RowBuffer row = row_;
    const RowBuffer weight = weight_;
    const RowBuffer bias = bias_;
    if (stages_.normalized != DType::none || has(kAdaScale) || has(kAdaShift)) {
      row.assign_as(stages_.normalized != DType::none ? stages_.normalized : DType::float32,
                    [=](i64 column) { return measured.normalized(row(column)); });
      emit([=, gain = read_gain(second_, kAdaScale, index, true), shift = read_offset(third_, kAdaShift, index)](
               i64 column) { return (row(column) * weight(column) + bias(column)) * gain(column) + shift(column); });
    } else if (stages_.norm == NormKind::rms && !has(kBias)) {
      emit([=, inverse = measured.inverse_rms](i64 column) { return row(column) * inverse * weight(column); });
    } else {
      emit([=](i64 column) { return measured.normalized(row(column)) * weight(column) + bias(column); });
    }
  }

  /// Every stage before the quantizer. Returns false if the last of them wrote the only output itself.
  [[nodiscard]] bool transform(i64 index) const {
    const bool gates = stages_.gate != Activation::none;
    const bool normalizes = stages_.norm != NormKind::none;
    const bool rotates = stages_.rotation.block != 0;
    const bool only_result = has(kResult) && !has(kCodes) && stages_.folds_amax == 0;
    const auto emitter = [&](DType type, bool last) { return Emitter{*this, index, type, last && only_result}; };

    const Strip input(pass_, kInput, index);
    const bool direct = !normalizes && !has(kSecond) && rotates_directly(stages_.rotation, input);
    if (!direct) read_floats(input, row_.values);
    if (gates) {
      apply_gate(stages_.gate, row_, read(second_, kSecond, index), emitter(stages_.combined, !normalizes && !rotates));
    } else if (has(kSecond)) {
      add_residual(index);
    }
    if (normalizes) normalize(index, emitter(stages_.result, !rotates && !has(kOutputGate)));
    if (has(kOutputGate))
      apply_gate(stages_.output_gate, read(second_, kOutputGate, index), row_, emitter(stages_.result, !rotates));
    if (rotates) rotate(row_, emitter(stages_.result, true), direct ? &input : nullptr);
    return !only_result || !(gates || normalizes || rotates);
  }
};

}  // namespace

int run_forward(const RowPass& pass, const RowRange& range) {
  const Forward worker(pass, range);
  int amax = 0;
  for_each_row(range, [&](i64 index) { amax = at_least(amax, worker.run(index)); });
  return amax;
}

void zero_padding_rows(const RowPass& pass) {
  const i64 rows = pass.arguments.scale_rows;
  for (i64 row = rows; row < padded_rows(pass.stages.quantizer.layout, rows); ++row) RowScales(pass, row).zero_row();
}

}  // namespace preamp::cpu::PREAMP_ISA
