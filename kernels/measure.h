// Centres a row that stays in registers, and finds its inverse RMS.
#pragma once

#include "kernels/exchange.h"
#include "numerics/moments.h"

namespace preamp::device {

/// The thread's share of a sum: `step(total, value)` runs over each chunk in order, then the chunks fold.
template <Geometry kGeometry, int kChunks, class Step>
PREAMP_INLINE float accumulate(const Floats (&value)[kChunks], Step step) {
  float by_chunk[kChunks] = {};
  for_each_element<kChunks>([&](int k, int i) { by_chunk[k] = step(by_chunk[k], value[k][i]); });
  return fold_chunks<kGeometry>(by_chunk);
}

struct alignas(kMomentBytes) ScaledMoments {
  Moments moments;  // of a row times the factor
  float factor;
};

/// A row times `factor`, centred if the norm asks for it.
template <RowConfig kConfig>
struct Measured {
  static constexpr int kChunks = kConfig.geometry.chunks;
  static constexpr bool kCentres = kConfig.stages.norm == NormKind::layer;

  Floats value[kChunks];
  Moments moments;
  float factor = 1.F;

  [[nodiscard]] PREAMP_INLINE float inverse_rms(float eps) const {
    return Math::inverse_sqrt(regularized_variance(moments, eps * factor * factor));
  }

  /// Of the block's part of the row.
  template <DType kType>
  PREAMP_INLINE void measure(const Place<kConfig>& place, const Fragment<kType, kChunks>& row, float eps) {
    measure_scaled<0>(place, row);
    if constexpr (kType != DType::float16) {
      // Rows that share a warp measure again together; a factor of one leaves their bits as they were.
      const bool rescue = needs_rescue(moments, eps);
      if (rarely(kConfig.geometry.lanes < kWarp ? any_lane(rescue) : rescue)) {
        factor = rescue_factor(moments, eps);
        measure_scaled<1>(place, kStaysPacked ? kept_packed(row) : row);
      }
    }
    if constexpr (kStaysPacked) adopt(place, kept_packed(row), {moments, factor});
  }

  /// From what was measured of the whole row.
  template <DType kType>
  PREAMP_INLINE void adopt(const Place<kConfig>& place, const Fragment<kType, kChunks>& row, ScaledMoments whole) {
    moments = whole.moments;
    factor = whole.factor;
    for_each_element<kChunks>([&](int k, int i) {
      value[k][i] = kCentres ? Math::multiply_add(row.chunk[k][i], factor, place.holds(k, i) ? -moments.mean : 0.F)
                             : row.chunk[k][i] * (kStaysPacked ? factor : 1.F);
    });
    if (!kCentres && !kStaysPacked && rarely(factor != 1.F))
      for_each_element<kChunks>([&](int k, int i) { value[k][i] = pinned(value[k][i] * factor); });
    if constexpr (corrects_mean(kConfig.stages.norm, kType)) subtract(place, moments.correction);
  }

 private:
  static constexpr bool kStaysPacked = kConfig.geometry.stays_packed != 0;

  PREAMP_INLINE void subtract(const Place<kConfig>& place, float offset) {
    for_each_element<kChunks>([&](int k, int i) { value[k][i] -= place.holds(k, i) ? offset : 0.F; });
  }

  template <int kAttempt, DType kType>
  PREAMP_INLINE void measure_scaled(const Place<kConfig>& place, const Fragment<kType, kChunks>& row) {
    const auto count = static_cast<float>(at_least(place.columns_in_part(place.part), 1));
    const auto plus = [](float total, float x) { return total + x; };
    const auto plus_square = [](float total, float x) { return Math::multiply_add(x, x, total); };
    const auto unpack = [&](const Fragment<kType, kChunks>& from) {
      for_each_element<kChunks>(
          [&](int k, int i) { value[k][i] = kAttempt == 0 ? from.chunk[k][i] : from.chunk[k][i] * factor; });
    };
    unpack(row);
    float mean = 0;
    if constexpr (kCentres) {
      float sum[] = {accumulate<kConfig.geometry>(value, plus)};
      sum_over_row<2 * kAttempt>(sum, place);
      mean = sum[0] / count;
      if constexpr (kStaysPacked) unpack(kept_packed(row));
      subtract(place, mean);
    }
    if constexpr (corrects_mean(kConfig.stages.norm, kType)) {
      float sum[] = {accumulate<kConfig.geometry>(value, plus), accumulate<kConfig.geometry>(value, plus_square)};
      sum_over_row<2 * kAttempt + 1>(sum, place);
      moments = corrected_moments(mean, sum[0], sum[1], count);
      subtract(place, moments.correction);
    } else {
      float sum[] = {accumulate<kConfig.geometry>(value, plus_square)};
      sum_over_row<2 * kAttempt + 1>(sum, place);
      moments = {mean, 0.F, sum[0] * (1.F / count)};
    }
  }
};

/// The parts of a wide row each measure their own columns. Their moments merge in fp64, whose range needs no rescue.
template <RowConfig kConfig>
class PartMoments {
 public:
  template <DType kType, int kChunks>
  PREAMP_INLINE static void publish(const RowArguments& arguments, const Place<kConfig>& place,
                                    const Fragment<kType, kChunks>& row) {
    Measured<kConfig> part;
    part.measure(place, row, arguments.eps);
    // The factor is a power of two.
    const double undo = inverse_power<float>(to_bits(part.factor) >> 23);
    const double mean = (double{part.moments.mean} + part.moments.correction) * undo;
    Exchange<0, Record, kConfig>(arguments, place).publish(Record::of(part.moments.variance * undo * undo, mean));
  }

  PREAMP_INLINE static Batch<kConfig> peek(const RowArguments& arguments, const Place<kConfig>& place) {
    return Exchange<0, Record, kConfig>(arguments, place).peek();
  }

  template <DType kType, int kChunks>
  PREAMP_INLINE static void gather(Measured<kConfig>& measured, const RowArguments& arguments,
                                   const Place<kConfig>& place, const Fragment<kType, kChunks>& row,
                                   const Batch<kConfig>& peeked) {
    const auto whole = Exchange<0, Record, kConfig>(arguments, place).gather(Merge{arguments.eps}, peeked);
    measured.adopt(place, kConfig.geometry.clustered != 0 ? kept_packed(row) : row, whole);
  }

 private:
  static constexpr bool kCentres = Measured<kConfig>::kCentres;

  struct Record {
    double value[kCentres ? 2 : 1];  // the variance, then the mean

    [[nodiscard]] PREAMP_INLINE double mean() const { return kCentres ? value[kCentres ? 1 : 0] : 0; }
    PREAMP_INLINE static Record of(double variance, double mean) {
      Record record{{variance}};
      if constexpr (kCentres) record.value[1] = mean;
      return record;
    }
  };

  /// Sums are taken about the mean of the first part, so that they do not cancel.
  struct Merge {
    float eps;

    [[nodiscard]] PREAMP_INLINE ScaledMoments conclude(Record whole) const {
      const float factor =
          rescue_factor({static_cast<float>(whole.mean()), 0.F, static_cast<float>(whole.value[0])}, eps);
      const double mean = whole.mean() * factor;
      const auto nearest = static_cast<float>(mean);
      return {{nearest, static_cast<float>(mean - nearest), static_cast<float>(whole.value[0] * factor * factor)},
              factor};
    }
    PREAMP_INLINE static Record term(u32 part, Record record, Record pivot) {
      const double count = Place<kConfig>::columns_in_part(part);
      const double offset = record.mean() - pivot.mean();
      return Record::of(count * (record.value[0] + offset * offset), count * offset);
    }
    PREAMP_INLINE static Record join(Record a, Record b) {
      return Record::of(a.value[0] + b.value[0], a.mean() + b.mean());
    }
    PREAMP_INLINE static Record finish(Record total, Record pivot) {
      constexpr double kShare = 1. / kConfig.stages.width;
      const double offset = total.mean() * kShare;
      return Record::of(at_least(total.value[0] * kShare - offset * offset, 0.), pivot.mean() + offset);
    }
  };
};

}  // namespace preamp::device
