// Runs the stages of a forward pass, one after another, on the rows of a range.
#include "src/cpu/normalize.h"
#include "src/cpu/quantize.h"
#include "src/cpu/worker.h"

namespace preamp::cpu::PREAMP_ISA {
namespace {

/// A short row's time is the latency of its reductions and divisions. So each stage takes a batch of rows, and the
/// processor overlaps them.
class Forward : Worker {
 public:
  Forward(const RowPass& pass, const RowRange& range) : Worker(pass, range) {
    for (i64 place = 0; place < batch_rows(); ++place) {
      batch_[place] = {row_.values + place * row_.padded, row_.width, row_.padded, &ahead_};
      batch_[place].fill_padding(0);
    }
  }

  [[nodiscard]] i64 batch_rows() const {
    return at_most(at_least(kBatchFloats / at_least(row_.padded, 1), 1), kMostBatchRows);
  }

  [[nodiscard]] int run(i64 first, i64 count) {
    ahead_.begin(first, count);
    Measured measured[kMostBatchRows];
    if (!cuts_) return run_stages(first, count, measured);
    if (normalizes_) measure_segments(first, measured[0]);
    int amax = 0;
    for_each_segment([&] {
      batch_[0] = row_;
      amax = at_least(amax, run_stages(first, 1, measured));
    });
    return amax;
  }

 private:
  static constexpr int kMostBatchRows = 16;

  int run_stages(i64 first, i64 count, Measured* measured) const {
    const auto each = [&](auto stage) {
      for (i64 place = 0; place < count; ++place) stage(first + place, batch_[place], place);
    };
    if (stages_.task == Task::dequantize) {
      each([&](i64 index, const RowBuffer&, i64) {
        dequantize({pass_, index, begin_, row_}, third_.values, range_.global);
      });
      return 0;
    }
    if (cuts_ && normalizes_) {
      combine_again(first, measured[0]);
    } else if (!rotates_input_) {
      each([&](i64 index, const RowBuffer& row, i64) { combine(index, row); });
    }
    if (normalizes_ && !cuts_) {
      measure(
          stages_, pass_.arguments.eps, measured, count, [&](i64 place, auto visit) { visit(batch_[place]); },
          [&](i64 place) { measured[place].rescale(batch_[place]); });
    }
    if (normalizes_) each([&](i64 index, const RowBuffer& row, i64 place) { normalize(index, row, measured[place]); });
    if (has(kOutputGate)) {
      each([&](i64 index, const RowBuffer& row, i64) {
        apply_gate(stages_.output_gate, read(second_, kOutputGate, index), row,
                   emitter(index, row, stages_.result, !rotates_));
      });
    }
    if (rotates_) {
      each([&](i64 index, const RowBuffer& row, i64) {
        const Strip input = strip(kInput, index);
        rotate(row, emitter(index, row, stages_.result, true), rotates_input_ ? &input : nullptr);
      });
    }
    if (has(kResult) && !last_stage_writes_)
      each([&](i64 index, const RowBuffer& row, i64) { row.copy_to(strip(kResult, index)); });
    if (has(kCodes)) quantize(first, count);
    int amax = 0;
    if (stages_.folds_amax != 0) each([&](i64, const RowBuffer& row, i64) { amax = at_least(amax, amax_of(row)); });
    return amax;
  }

  void measure_segments(i64 index, Measured& measured) {
    bool is_first = true;
    const auto segments = [&](i64, auto visit) {
      for_each_segment([&] {
        is_first ? combine(index, row_) : combine_again(index, measured);
        visit(row_);
      });
      is_first = false;
    };
    measure(stages_, pass_.arguments.eps, &measured, 1, segments, [](i64) {});
  }

  /// A sum that has been stored may have replaced one of its terms.
  void combine_again(i64 index, const Measured& measured) const {
    has(kSum) ? static_cast<void>(read(row_, kSum, index)) : combine(index, row_);
    measured.rescale(row_);
  }

  /// The scales of a batch lie side by side, so that short rows share their divisions.
  void quantize(i64 first, i64 count) const {
    const Quantizer quantizer = stages_.quantizer;
    float* const multipliers = third_.values;
    float* const codes = spare_.values;
    multipliers[0] = range_.global;
    const i64 groups = quantizer.format == FormatKind::fp8_tensor ? 0 : blocks_per_row(quantizer.format, row_.width);
    if (groups != 0) {
      for (i64 place = 0; place < count; ++place) {
        find_maxima(quantizer.format, quantizer.square != 0 ? peaks_of_square(first + place) : batch_[place],
                    multipliers + place * groups);
      }
      find_scales(quantizer, count * groups, range_.global, multipliers, codes);
      for (i64 place = 0; place < count; ++place)
        write_scales({pass_, first + place, begin_, batch_[place]}, codes + place * groups);
    }
    for (i64 place = 0; place < count; ++place)
      write_codes({pass_, first + place, begin_, batch_[place]}, multipliers + place * groups);
  }

  /// Each column's largest magnitude, over the rows of this one's square blocks. No stage comes before those.
  [[nodiscard]] RowBuffer peaks_of_square(i64 index) const {
    const int height = block_length(stages_.quantizer.format);
    const i64 top = index & -i64{height};
    if (index != top && index != range_.begin) return fourth_;
    const RowPass& whole = range_.bands != nullptr ? range_.bands->original() : pass_;
    const RowBuffer peaks = fill(fourth_, 0);
    for (i64 row = top; row < at_most(top + height, valid_rows(stages_, pass_.arguments)); ++row) {
      read_floats(Strip(whole, kInput, row), ahead_, second_.values);
      peaks.assign([=, other = second_](i64 column) {
        return from_bits<Floats>(larger(to_bits(peaks(column)), magnitude_bits(other(column))));
      });
    }
    return peaks;
  }

  /// Rounds a stage's values, which are a function of the column, into the row or else into the result.
  struct Emitter {
    Segment at;
    DType type;
    bool writes;

    template <class Produce>
    void operator()(const Produce& produce) const {
      if (writes) return write_floats(at.strip(kResult), *at.row.ahead, produce);
      at.row.assign_as(type, produce);
    }
  };

  [[nodiscard]] Emitter emitter(i64 index, const RowBuffer& row, DType type, bool is_last) const {
    return {{pass_, index, begin_, row}, type, is_last && last_stage_writes_};
  }

  void combine(i64 index, const RowBuffer& row) const {
    read(row, kInput, index);
    if (gates_) {
      return apply_gate(stages_.gate, row, read(second_, kSecond, index),
                        emitter(index, row, stages_.combined, !normalizes_ && !rotates_));
    }
    if (!has(kSecond)) return;
    if (has(kResidualGate)) multiply(row, read(second_, kResidualGate, index));
    const Strip residual = strip(kSecond, index);
    with_floating(residual.type, [&]<DType kType> {
      read_row<kType>(residual, ahead_, [row](i64 column, Floats values) {
        store(row.values + column, round_to<kType>(row(column) + values));
      });
    });
    if (has(kSum)) row.copy_to(strip(kSum, index));
  }

  void normalize(i64 index, const RowBuffer& row, const Measured& measured) const {
    if (has(kMean)) store(Strip(pass_, kMean, index).start, measured.statistics().mean);
    if (has(kInverseRms)) store(Strip(pass_, kInverseRms, index).start, measured.statistics().inverse_rms);
    const Emitter emit = emitter(index, row, stages_.result, !rotates_ && !has(kOutputGate));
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

  RowBuffer batch_[kMostBatchRows]{};
  const bool gates_ = stages_.gate != Activation::none;
  const bool normalizes_ = stages_.norm != NormKind::none;
  const bool rotates_ = stages_.rotation.block != 0;
  // Each sum of a norm reads the row again, and would compute a gate again.
  const bool cuts_ =
      may_cut() && !(gates_ && normalizes_) && !scales_rows(stages_.quantizer.format) && stages_.quantizer.square == 0;
  const bool rotates_input_ =
      !normalizes_ && !has(kSecond) && rotates_directly(stages_.rotation, Strip(pass_, kInput, 0));
  const bool last_stage_writes_ =
      has(kResult) && !has(kCodes) && stages_.folds_amax == 0 && (gates_ || normalizes_ || rotates_);
};

}  // namespace

int run_forward(const RowPass& pass, const RowRange& range) {
  Forward worker(pass, range);
  int amax = 0;
  for_each_batch(range, worker.batch_rows(),
                 [&](i64 first, i64 count) { amax = at_least(amax, worker.run(first, count)); });
  return amax;
}

void zero_padding_rows(const RowPass& pass) {
  const i64 rows = pass.arguments.scale_rows;
  for (i64 row = rows; row < padded_rows(pass.stages.quantizer.layout, rows); ++row)
    RowScales(pass, row, 0, pass.stages.width).zero_row();
}

}  // namespace preamp::cpu::PREAMP_ISA
