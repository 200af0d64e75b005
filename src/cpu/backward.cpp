// Runs the stages in reverse on each row of a range, from the saved statistics.
#include "src/cpu/normalize.h"
#include "src/cpu/worker.h"

namespace preamp::cpu::PREAMP_ISA {
namespace {

/// Those of the gate and of the value.
template <Activation kGate>
PREAMP_INLINE std::pair<Floats, Floats> gate_gradients(Floats incoming, Floats gate, Floats value) {
  return {incoming * activation_slope<Math, kGate>(gate) * value, incoming * activate<Math, kGate>(gate)};
}

/// `row_` is what the norm read, and `second_` the gradient on its way back through the stages.
class Backward : Worker {
 public:
  Backward(const RowPass& pass, const RowRange& range) : Worker(pass, range) {
    for (int slot = kWeight; slot < kCodes; ++slot) {
      if (stages_.sums(slot))
        sums_[slot] =
            fill({partial_sums<float>(stages_, pass.arguments, slot, range.team), row_.width, row_.padded}, 0).values;
    }
  }

  void run(i64 index) const {
    const RowBuffer gradient = direct_ ? second_ : read(second_, gradient_of(kResult), index);
    if (stages_.rotation.block != 0) {
      rotate(gradient, [&](auto produce) { gradient.assign_as(stages_.type[gradient_of(kResult)], produce); });
    }
    if (stages_.norm == NormKind::rms) return through_norm<NormKind::rms>(index);
    if (stages_.norm == NormKind::layer) return through_norm<NormKind::layer>(index);
    direct_ ? through_gate_directly(index) : through_first_stage(index);
  }

 private:
  template <class Produce>
  void write(Slot slot, i64 index, Produce produce) const {
    if (has(gradient_of(slot))) write_floats(Destination(pass_, gradient_of(slot), index), produce);
  }

  /// Adds `term(column)` to the team's sums, or stores it if every row has a gradient of its own.
  template <class Term>
  void add(Slot slot, i64 index, Term term) const {
    if (sums_[slot] == nullptr) return write(slot, index, term);
    const RowBuffer sum{sums_[slot], row_.width, row_.padded};
    sum.assign([=](i64 column) { return sum(column) + term(column); });
  }

  void read_combined(i64 index) const {
    const RowBuffer row = read(row_, stages_.saved(), index);
    if (stages_.gate == Activation::none) return;
    apply_gate(stages_.gate, row, read(third_, kSecond, index),
               [&](auto produce) { row.assign_as(stages_.combined, produce); });
  }

  /// `row_` has been normalized.
  void through_modulation(i64 index) const {
    const RowBuffer gradient = second_;
    const auto weighted = [row = row_, weight = weight_, bias = bias_](i64 column) {
      return row(column) * weight(column) + bias(column);
    };
    const RowBuffer gain = read_gain(third_, kAdaScale, index, true);
    if (has(kOutputGate)) {
      const RowBuffer shift = read_offset(fourth_, kAdaShift, index);
      gain.assign([=](i64 column) { return weighted(column) * gain(column) + shift(column); });
      through_gate(stages_.output_gate, kOutputGate, index, read(fourth_, kOutputGate, index), gain);
      read_gain(gain, kAdaScale, index, true);
    }
    add(kAdaShift, index, gradient);
    add(kAdaScale, index, [=](i64 column) { return gradient(column) * weighted(column); });
    multiply(gradient, gain);
  }

  /// Writes the gate's gradient, and leaves that of the value.
  void through_gate(Activation activation, Slot slot, i64 index, const RowBuffer gate, const RowBuffer value) const {
    const RowBuffer gradient = second_;
    with_activation(activation, [&]<Activation kGate> {
      value.assign([=](i64 column) {
        const auto [first, second] = gate_gradients<kGate>(gradient(column), gate(column), value(column));
        store(gradient.values + column, second);
        return first;
      });
      gradient.fill_padding(0);
    });
    write(slot, index, value);
  }

  void through_gate_directly(i64 index) const {
    with_floating(stages_.combined, [&]<DType kType> {
      const DenseRow<kType> gate{start_of(kInput, index)};
      const DenseRow<kType> value{start_of(kSecond, index)};
      const DenseRow<kType> gradient{start_of(gradient_of(kResult), index)};
      u8* const of_value = start_of(gradient_of(kSecond), index);
      with_activation(stages_.gate, [&]<Activation kGate> {
        write_row<kType>(Destination(pass_, gradient_of(kInput), index), [=](i64 column) {
          const auto [first, second] = gate_gradients<kGate>(gradient(column), gate(column), value(column));
          store_values<kType>(of_value + column * item_bytes(kType), second);
          return first;
        });
      });
    });
  }

  /// Adds to the sums of the weight and bias, and returns the gradient of the norm's input as a function of the column.
  template <NormKind kNorm, class Values>
  [[nodiscard]] auto project(Statistics statistics, float inverse, const Values row, const Values gradient) const {
    const RowBuffer weight = weight_;
    const auto means = means_of(
        row_, [=, weight_sums = sums_[kWeight], bias_sums = sums_[kBias]](i64 column, Floats& slope, Floats& level) {
          const Floats normalized = statistics.normalized<Math, kNorm>(row(column));
          const Floats incoming = gradient(column);
          const Floats outgoing = incoming * weight(column);
          if (weight_sums != nullptr)
            store(weight_sums + column, load<Floats>(weight_sums + column) + incoming * normalized);
          if (bias_sums != nullptr) store(bias_sums + column, load<Floats>(bias_sums + column) + incoming);
          slope += outgoing * normalized;
          if constexpr (kNorm == NormKind::layer) level += outgoing;
        });
    return [=, slope = means.first * statistics.unit(kNorm), level = means.second](i64 column) {
      return (gradient(column) * weight(column) - statistics.centred<Math, kNorm>(row(column)) * slope - level) *
             inverse;
    };
  }

  [[nodiscard]] u8* start_of(Slot slot, i64 index) const {
    return row_start(pass_.arguments, stages_.outer_row_axes, slot, index);
  }

  /// A norm or a gate alone, on dense rows of one dtype and of whole vectors, needs no buffers.
  [[nodiscard]] bool is_direct() const {
    const auto plain = [&](Slot slot) {
      const Strip strip(pass_, slot, 0);
      return strip.type == stages_.combined && strip.stride == item_bytes(strip.type) && strip.folded == nullptr;
    };
    if (row_.width != row_.padded || stages_.rotation.block != 0 || !plain(stages_.saved()) ||
        !plain(gradient_of(kInput)) || !plain(gradient_of(kResult)))
      return false;
    if (stages_.gate != Activation::none)
      return stages_.norm == NormKind::none && plain(kSecond) && plain(gradient_of(kSecond));
    return stages_.norm != NormKind::none && !modulates() && !has(kResidualGate) && !has(gradient_of(kSecond)) &&
           (!has(gradient_of(kSum)) || plain(gradient_of(kSum)));
  }
  [[nodiscard]] bool modulates() const { return has(kOutputGate) || has(kAdaScale) || has(kAdaShift); }

  template <NormKind kNorm>
  void through_norm(i64 index) const {
    const auto inverse = load<float>(start_of(kInverseRms, index));
    Statistics statistics{kNorm == NormKind::layer ? load<float>(start_of(kMean, index)) : 0.F, inverse};
    if (direct_) {
      return with_floating(stages_.combined, [&]<DType kType> {
        const DenseRow<kType> row{start_of(stages_.saved(), index)};
        const DenseRow<kType> gradient{start_of(gradient_of(kResult), index)};
        const DenseRow<kType> of_sum{start_of(gradient_of(kSum), index)};
        write_row<kType>(
            Destination(pass_, gradient_of(kInput), index),
            [=, adds = has(gradient_of(kSum)), result = project<kNorm>(statistics, inverse, row, gradient)](
                i64 column) { return adds ? result(column) + of_sum(column) : result(column); });
      });
    }
    read_combined(index);
    if (modulates()) {
      row_.assign([=, row = row_](i64 column) { return statistics.normalized<Math, kNorm>(row(column)); });
      statistics = {0.F, 1.F};
      through_modulation(index);
    }
    row_.fill_padding(statistics.mean);
    const auto result = project<kNorm>(statistics, inverse, row_, second_);
    if (stages_.gate == Activation::none && !has(kSum)) return write(kInput, index, result);
    second_.assign(result);
    through_first_stage(index);
  }

  void through_first_stage(i64 index) const {
    const RowBuffer gradient = second_;
    if (has(gradient_of(kSum))) {
      gradient.assign([=, direct = read(third_, gradient_of(kSum), index)](i64 column) {
        return gradient(column) + direct(column);
      });
    }
    if (stages_.gate != Activation::none) {
      through_gate(stages_.gate, kInput, index, read(third_, kInput, index), read(fourth_, kSecond, index));
      return write(kSecond, index, gradient);
    }
    write(kSecond, index, gradient);
    if (has(gradient_of(kResidualGate))) {
      add(kResidualGate, index,
          [=, input = read(third_, kInput, index)](i64 column) { return gradient(column) * input(column); });
    }
    if (has(kResidualGate)) multiply(gradient, read(third_, kResidualGate, index));
    write(kInput, index, gradient);
  }

  float* sums_[kCodes] = {};
  const bool direct_ = is_direct();
};

}  // namespace

void run_backward(const RowPass& pass, const RowRange& range) {
  const Backward worker(pass, range);
  for_each_batch(range, 1, [&](i64 index, i64 /*count*/) { worker.run(index); });
}

void sum_columns(const RowPass& pass, i64 group, i64 begin, i64 end) {
  const RowArguments& arguments = pass.arguments;
  for (int slot = kWeight; slot < kCodes; ++slot) {
    if (!stores_sum(pass.stages, arguments, slot, group)) continue;
    const i64 teams = teams_summed(arguments, slot);
    const i64 pitch = i64{pass.stages.sums_before()} * partial_pitch(pass.stages.width);
    const float* const partials = partial_sums<float>(pass.stages, arguments, slot, group * teams);
    const Strip strip(pass, gradient_of(slot), group * arguments.group_rows);
    with_floating(strip.type, [&]<DType kType> {
      const auto finish = [&](i64 column, u8* memory) {
        Floats sum{};
        for (i64 team = 0; team < teams; ++team) sum += load<Floats>(partials + team * pitch + column);
        if (slot <= kBias) sum *= arguments.alpha;
        if (slot <= kBias && arguments.beta != 0) sum += arguments.beta * load_values<kType>(memory);
        store_values<kType>(memory, sum);
      };
      for (i64 column = begin; column < end; column += kLanes)
        move_vector<kType>(strip, column, arguments.beta != 0, true, finish);
    });
  }
}

}  // namespace preamp::cpu::PREAMP_ISA
