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
            fill({partial_sums<float>(stages_, pass.arguments, slot, range.team), row_.width, row_.padded, &ahead_}, 0)
                .values;
    }
  }

  void run(i64 index) {
    ahead_.begin(index, 1);
    if (direct_ && stages_.gate != Activation::none) return through_gate_directly(index);
    cuts_ ? for_each_segment([&] { run_stages(index); }) : run_stages(index);
  }

 private:
  void run_stages(i64 index) const {
    const RowBuffer gradient = direct_ ? second_ : read(second_, gradient_of(kResult), index);
    if (stages_.rotation.block != 0) {
      rotate(gradient, [&](auto produce) { gradient.assign_as(stages_.type[gradient_of(kResult)], produce); });
    }
    if (stages_.norm == NormKind::rms) return through_norm<NormKind::rms>(index);
    if (stages_.norm == NormKind::layer) return through_norm<NormKind::layer>(index);
    through_first_stage(index);
  }

  template <class Produce>
  void write(Slot slot, i64 index, Produce produce) const {
    if (has(gradient_of(slot))) write_floats(strip(gradient_of(slot), index), ahead_, produce);
  }

  /// Adds `term(column)` to the team's sums, or stores it if every row has a gradient of its own.
  template <class Term>
  void add(Slot slot, i64 index, Term term) const {
    if (sums_[slot] == nullptr) return write(slot, index, term);
    const RowBuffer sum{sums_[slot] + begin_, row_.width, row_.padded, &ahead_};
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
  [[gnu::flatten]] void through_gate(Activation activation, Slot slot, i64 index, const RowBuffer gate,
                                     const RowBuffer value) const {
    const RowBuffer gradient = second_;
    with_activation(activation, [&]<Activation kGate> {
      for_whole_vectors(
          value.padded, ahead_.take<2, 2>(value.padded),
          [=](i64 column) { return gate_gradients<kGate>(gradient(column), gate(column), value(column)); },
          [=](i64 column, std::pair<Floats, Floats> both) {
            store(value.values + column, both.first);
            store(gradient.values + column, both.second);
          });
    });
    value.fill_padding(0);
    gradient.fill_padding(0);
    write(slot, index, value);
  }

  /// These two move what follows the whole vectors of a dense row.
  template <DType kType>
  [[nodiscard]] Floats read_end(Slot slot, i64 index) const {
    Floats values;
    move_vector<kType>({start_of(slot, index), item_bytes(kType), row_.width, kType}, row_.width & -kLanes, true, false,
                       [&](i64, const u8* memory) { values = load_values<kType>(memory); });
    return values;
  }
  template <DType kType>
  void write_end(Slot slot, i64 index, Floats values) const {
    move_vector<kType>({start_of(slot, index), item_bytes(kType), row_.width, kType}, row_.width & -kLanes, false, true,
                       [=](i64, u8* memory) { store_values<kType>(memory, values); });
  }

  [[gnu::flatten]] void through_gate_directly(i64 index) const {
    with_floating(stages_.combined, [&]<DType kType> {
      constexpr int kItem = item_bytes(kType);
      const i64 width = row_.width;
      const i64 whole = width & -kLanes;
      const DenseRow<kType> gradient{start_of(gradient_of(kResult), index)};
      const DenseRow<kType> gate{start_of(kInput, index)};
      const DenseRow<kType> value{start_of(kSecond, index)};
      u8* const of_gate = start_of(gradient_of(kInput), index);
      u8* const of_value = start_of(gradient_of(kSecond), index);
      with_activation(stages_.gate, [&]<Activation kGate> {
        for_whole_vectors(
            whole, ahead_.take<5, kItem>(width),
            [=](i64 column) { return gate_gradients<kGate>(gradient(column), gate(column), value(column)); },
            [=](i64 column, std::pair<Floats, Floats> both) {
              store_values<kType>(of_gate + column * kItem, both.first);
              store_values<kType>(of_value + column * kItem, both.second);
            });
        if (whole == width) return;
        const auto [first, second] =
            gate_gradients<kGate>(read_end<kType>(gradient_of(kResult), index), read_end<kType>(kInput, index),
                                  read_end<kType>(kSecond, index));
        write_end<kType>(gradient_of(kInput), index, first);
        write_end<kType>(gradient_of(kSecond), index, second);
      });
    });
  }

  /// Adds to the sums of the weight and bias, and returns the gradient of the norm's input as a function of the column.
  template <NormKind kNorm, int kItem, class Values>
  [[nodiscard, gnu::flatten]] auto project(Statistics statistics, float inverse, const Values row,
                                           const Values gradient) const {
    const RowBuffer weight = weight_;
    Sums sums;
    sums.take(row_, [=, ahead = ahead_.take<2, kItem>(row_.width), weight_sums = sums_[kWeight],
                     bias_sums = sums_[kBias]](i64 column, Floats& slope, Floats& level) {
      if (column % kSumLanes == 0) ahead.template prefetch<kSumLanes>(column);
      const Floats normalized = statistics.normalized<Math, kNorm>(row(column));
      const Floats incoming = gradient(column);
      const Floats outgoing = incoming * weight(column);
      if (weight_sums != nullptr)
        store(weight_sums + column, load<Floats>(weight_sums + column) + incoming * normalized);
      if (bias_sums != nullptr) store(bias_sums + column, load<Floats>(bias_sums + column) + incoming);
      slope += outgoing * normalized;
      if constexpr (kNorm == NormKind::layer) level += outgoing;
    });
    const auto means = sums.means(Sums::share_of(row_.width));
    return [=, slope = means.first * statistics.unit(kNorm), level = means.second](i64 column) {
      return (gradient(column) * weight(column) - statistics.centred<Math, kNorm>(row(column)) * slope - level) *
             inverse;
    };
  }

  [[nodiscard]] u8* start_of(Slot slot, i64 index) const {
    return row_start(pass_.arguments, stages_.outer_row_axes, slot, index);
  }

  /// A norm or a gate alone, on dense rows of one dtype, needs no buffers.
  [[nodiscard]] bool is_direct() const {
    const auto plain = [&](Slot slot) {
      const Strip strip(pass_, slot, 0);
      return strip.type == stages_.combined && strip.stride == item_bytes(strip.type) && strip.folded == nullptr;
    };
    if (stages_.rotation.block != 0 || !plain(stages_.saved()) || !plain(gradient_of(kInput)) ||
        !plain(gradient_of(kResult)))
      return false;
    if (stages_.gate != Activation::none)
      return stages_.norm == NormKind::none && plain(kSecond) && plain(gradient_of(kSecond));
    return stages_.norm != NormKind::none && !modulates() && !has(kResidualGate) && !has(gradient_of(kSecond)) &&
           (!has(gradient_of(kSum)) || plain(gradient_of(kSum)));
  }
  [[nodiscard]] bool modulates() const { return has(kOutputGate) || has(kAdaScale) || has(kAdaShift); }

  template <NormKind kNorm, DType kType>
  void through_norm_directly(i64 index, Statistics statistics) const {
    using Dense = DenseRow<kType>;
    using Padded = PaddedRow<kType>;
    const bool adds = has(gradient_of(kSum));
    const u8* const saved = start_of(stages_.saved(), index);
    const u8* const incoming = start_of(gradient_of(kResult), index);
    const u8* const of_sum = start_of(gradient_of(adds ? kSum : kResult), index);
    const auto run = [&](const auto row, const auto gradient, const auto added) {
      write_row<kType>(
          strip(gradient_of(kInput), index), ahead_,
          [=, result = project<kNorm, item_bytes(kType)>(statistics, statistics.inverse_rms, row, gradient)](
              i64 column) { return adds ? result(column) + added(column) : result(column); });
    };
    const int width = row_.width;
    if (width == row_.padded) return run(Dense{saved}, Dense{incoming}, Dense{of_sum});
    constexpr u8 kZero[sizeof(float)] = {};
    typename Padded::End ends[3];
    // One of the row's own values keeps the padding's terms finite, for a zero to multiply.
    run(Padded(saved, width, saved, ends[0]), Padded(incoming, width, kZero, ends[1]),
        Padded(of_sum, width, kZero, ends[2]));
  }

  template <NormKind kNorm>
  void through_norm(i64 index) const {
    const auto inverse = load<float>(start_of(kInverseRms, index));
    Statistics statistics{kNorm == NormKind::layer ? load<float>(start_of(kMean, index)) : 0.F, inverse};
    if (direct_)
      return with_floating(stages_.combined,
                           [&]<DType kType> { through_norm_directly<kNorm, kType>(index, statistics); });
    read_combined(index);
    if (modulates()) {
      row_.assign([=, row = row_](i64 column) { return statistics.normalized<Math, kNorm>(row(column)); });
      statistics = {0.F, 1.F};
      through_modulation(index);
    }
    row_.fill_padding(statistics.mean);
    const auto result = project<kNorm, 2>(statistics, inverse, row_, second_);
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
  const bool cuts_ = may_cut() && stages_.norm == NormKind::none;
  const bool direct_ = is_direct();
};

}  // namespace

void run_backward(const RowPass& pass, const RowRange& range) {
  Backward worker(pass, range);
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
