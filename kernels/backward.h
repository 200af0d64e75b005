// The work of a backward pass on one row: the stages in reverse, from the saved statistics.
#pragma once

#include "kernels/combine.h"
#include "kernels/gradient_sum.h"
#include "kernels/normalize.h"
#include "kernels/peak.h"
#include "kernels/quantize.h"
#include "kernels/rotate.h"

namespace preamp::device {

/// Over a row: of the normalized row's gradient, and of that times the normalized row.
struct Projections {
  float level;
  float slope;

  PREAMP_INLINE Projections operator+(Projections other) const { return {level + other.level, slope + other.slope}; }
};

template <RowConfig kConfig>
class Backward {
 public:
  static constexpr Stages kStages = kConfig.stages;
  static constexpr int kChunks = kConfig.geometry.chunks;

  struct Fetched {
    Inputs<kConfig, gradient_of(kResult), kInput, kSecond, kSum, gradient_of(kSum), kOutputGate> values;
    Statistics statistics;

    PREAMP_INLINE Fetched(const RowArguments& arguments, const Place<kConfig>& place, const u8* stage)
        : values(arguments, place, stage),
          statistics{load_statistic<kMean>(arguments, place, stage),
                     load_statistic<kInverseRms>(arguments, place, stage)} {}
  };
  struct Row : Fetched {
    Fragment<kStages.combined, kChunks> combined;
    FragmentOf<gradient_of(kResult), kConfig> incoming;
  };

  PREAMP_INLINE static Row prepare(const RowArguments& arguments, const Place<kConfig>& place, const Fetched& fetched) {
    Row row{fetched};
    if (!place.real) row.statistics = {};
    row.incoming = rotate<kStages.type[gradient_of(kResult)]>(
        arguments, place, zero_unless(place.real, get<gradient_of(kResult)>(row.values)));
    if constexpr (kStages.gate == Activation::none) {
      row.combined = get<kStages.saved()>(row.values);
    } else {
      row.combined =
          gate<kConfig.stages.gate, kConfig.stages.combined>(get<kInput>(row.values), get<kSecond>(row.values));
    }
    return row;
  }

  PREAMP_INLINE static Batch<kConfig> peek(const RowArguments& arguments, const Place<kConfig>& place) {
    return Exchange<0, Projections, kConfig>(arguments, place).peek();
  }

  PREAMP_INLINE Backward(const RowArguments& arguments, const Place<kConfig>& place, float tensor_value)
      : affine_(Affine<kConfig>::load_early(arguments, place)),
        modulation_(Modulation<kConfig>::load_early(arguments, place)),
        scaler_(arguments, tensor_value) {}

  PREAMP_INLINE void begin(const RowArguments& arguments, const Place<kConfig>& place, const Row& row) {
    if constexpr (kStages.norm != NormKind::none) projections_ = project(arguments, place, row);
    if constexpr (kConfig.geometry.parts > 1) Exchange<0, Projections, kConfig>(arguments, place).publish(projections_);
  }

  PREAMP_INLINE void finish(const RowArguments& arguments, const Place<kConfig>& place, const Row& row,
                            const Batch<kConfig>& peeked) {
    if constexpr (kConfig.geometry.parts > 1) {
      projections_ = Exchange<0, Projections, kConfig>(arguments, place).gather(Total<Projections>{}, peeked);
    }
    Floats combined[kChunks];  // its gradient
    through_norm(combined, arguments, place, row);
    const auto input = zero_unless(place.real || !kStages.sums(kResidualGate), get<kInput>(row.values));
    if constexpr (kStages.gate == Activation::none) {
      const auto residual_gate = load<kResidualGate>(arguments, place);
      store_input_gradient(arguments, place, [&](int k, int i) {
        return kStages.has(kResidualGate) ? combined[k][i] * residual_gate.chunk[k][i] : combined[k][i];
      });
      store_values<gradient_of(kSecond)>(arguments, place, [&](int k, int i) { return combined[k][i]; });
      residual_gate_.add(arguments, place, [&](int k, int i) { return Product{combined[k][i], input.chunk[k][i]}; });
    } else {
      store_values<gradient_of(kInput)>(arguments, place, [&](int k, int i) {
        const float slope = activation_slope<Math, kConfig.stages.gate>(input.chunk[k][i]);
        return combined[k][i] * slope * get<kSecond>(row.values).chunk[k][i];
      });
      store_values<gradient_of(kSecond)>(arguments, place, [&](int k, int i) {
        return combined[k][i] * activate<Math, kConfig.stages.gate>(input.chunk[k][i]);
      });
    }
  }

  PREAMP_INLINE void end(const RowArguments& arguments, const Route<kConfig>& route) {
    if constexpr (kStages.folds_amax != 0) peak_.template fold_into<0>(arguments.amax);
    weight_.flush(arguments, route);
    bias_.flush(arguments, route);
    residual_gate_.flush(arguments, route);
    ada_scale_.flush(arguments, route);
    ada_shift_.flush(arguments, route);
  }

 private:
  /// The values and gradients between the input of the norm and its output gate.
  struct Terms {
    const Place<kConfig>& place;
    const Row& row;
    Affine<kConfig> affine;
    Modulation<kConfig> modulation;

    [[nodiscard]] PREAMP_INLINE float centred(int k, int i) const {
      return Statistics{place.holds(k, i) ? row.statistics.mean : 0.F}.centred<Math, kConfig.stages.norm>(
          row.combined.chunk[k][i]);
    }
    [[nodiscard]] PREAMP_INLINE float normalized(int k, int i) const {
      return centred(k, i) * row.statistics.unit(kStages.norm);
    }
    [[nodiscard]] PREAMP_INLINE float weighted(int k, int i) const { return affine.apply(normalized(k, i), k, i); }
    [[nodiscard]] PREAMP_INLINE float modulated_gradient(int k, int i) const {
      if constexpr (!kStages.has(kOutputGate)) return row.incoming.chunk[k][i];
      return row.incoming.chunk[k][i] *
             activate<Math, kConfig.stages.output_gate>(get<kOutputGate>(row.values).chunk[k][i]);
    }
    [[nodiscard]] PREAMP_INLINE float weighted_gradient(int k, int i) const {
      return modulated_gradient(k, i) * modulation.gain(k, i);
    }
    [[nodiscard]] PREAMP_INLINE float normalized_gradient(int k, int i) const {
      return weighted_gradient(k, i) * affine.gain(k, i);
    }
  };

  template <class Value>
  PREAMP_INLINE void store_input_gradient(const RowArguments& arguments, const Place<kConfig>& place, Value value) {
    if constexpr (kStages.folds_amax == 0 && !quantizes(kStages)) {
      store_values<gradient_of(kInput)>(arguments, place, value);
    } else {
      // LayerNorm leaves a value in the columns past the row.
      const auto gradient = FragmentOf<gradient_of(kInput), kConfig>::of(
          [&](int k, int i) { return place.holds(k, i) ? value(k, i) : 0.F; });
      store<gradient_of(kInput)>(arguments, place, gradient);
      if constexpr (kStages.folds_amax != 0) peak_.add(gradient, place.live);
      if constexpr (quantizes(kStages)) quantize(arguments, place, gradient, scaler_, 0);
    }
  }

  [[nodiscard]] PREAMP_INLINE Terms terms_of(const RowArguments& arguments, const Place<kConfig>& place,
                                             const Row& row) const {
    return {place, row, affine_.or_load(arguments, place), modulation_.or_load(arguments, place)};
  }

  /// Also finds every gradient that needs no sum over the row.
  PREAMP_INLINE Projections project(const RowArguments& arguments, const Place<kConfig>& place, const Row& row) {
    const Terms terms = terms_of(arguments, place, row);
    float level[kChunks] = {};
    float slope[kChunks] = {};
    for_each_element<kChunks>([&](int k, int i) {
      level[k] += terms.normalized_gradient(k, i);
      slope[k] = Math::multiply_add(terms.normalized_gradient(k, i), terms.normalized(k, i), slope[k]);
    });
    weight_.add(arguments, place,
                [&](int k, int i) { return Product{terms.weighted_gradient(k, i), terms.normalized(k, i)}; });
    bias_.add(arguments, place, [&](int k, int i) { return Product{terms.weighted_gradient(k, i)}; });
    ada_scale_.add(arguments, place,
                   [&](int k, int i) { return Product{terms.modulated_gradient(k, i), terms.weighted(k, i)}; });
    ada_shift_.add(arguments, place, [&](int k, int i) { return Product{terms.modulated_gradient(k, i)}; });
    store_values<gradient_of(kOutputGate)>(arguments, place, [&](int k, int i) {
      const float rise = activation_slope<Math, kConfig.stages.output_gate>(get<kOutputGate>(row.values).chunk[k][i]);
      return row.incoming.chunk[k][i] * rise * terms.modulation.apply(terms.weighted(k, i), k, i);
    });
    if constexpr (kStages.norm == NormKind::layer) {
      float sum[] = {fold_chunks<kConfig.geometry>(level), fold_chunks<kConfig.geometry>(slope)};
      sum_over_row<0>(sum, place);
      return {sum[0], sum[1]};
    } else {
      float sum[] = {fold_chunks<kConfig.geometry>(slope)};
      sum_over_row<0>(sum, place);
      return {0.F, sum[0]};
    }
  }

  PREAMP_INLINE void through_norm(Floats (&gradient)[kChunks], const RowArguments& arguments,
                                  const Place<kConfig>& place, const Row& row) const {
    const auto& direct = get<gradient_of(kSum)>(row.values);
    if constexpr (kStages.norm == NormKind::none) {
      for_each_element<kChunks>([&](int k, int i) {
        gradient[k][i] =
            kStages.has(gradient_of(kSum)) ? row.incoming.chunk[k][i] + direct.chunk[k][i] : row.incoming.chunk[k][i];
      });
    } else {
      constexpr float kShare = 1.F / (kStages.width > 0 ? kStages.width : 1);
      const Terms terms = terms_of(arguments, place, row);
      const float inverse = row.statistics.inverse_rms;
      const float slope = projections_.slope * -kShare * row.statistics.unit(kStages.norm);
      const float level = kStages.norm == NormKind::layer ? projections_.level * -kShare : -0.F;
      for_each_element<kChunks>([&](int k, int i) {
        const float fitted = Math::multiply_add(terms.centred(k, i), slope, level);
        const float rest = Math::multiply_add(terms.weighted_gradient(k, i), terms.affine.gain(k, i), fitted);
        gradient[k][i] =
            kStages.has(gradient_of(kSum)) ? Math::multiply_add(rest, inverse, direct.chunk[k][i]) : rest * inverse;
      });
    }
  }

  Affine<kConfig> affine_;
  Modulation<kConfig> modulation_;
  Scaler<kConfig> scaler_;
  Peak<kStages.type[gradient_of(kInput)], kConfig.geometry.threads> peak_;
  Projections projections_{};
  GradientSum<kWeight, kConfig> weight_;
  GradientSum<kBias, kConfig> bias_;
  GradientSum<kResidualGate, kConfig> residual_gate_;
  GradientSum<kAdaScale, kConfig> ada_scale_;
  GradientSum<kAdaShift, kConfig> ada_shift_;
};

}  // namespace preamp::device
