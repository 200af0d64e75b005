// The work of a forward pass on one row, and of dequantizing it.
#pragma once

#include "kernels/column_copy.h"
#include "kernels/combine.h"
#include "kernels/normalize.h"
#include "kernels/peak.h"

namespace preamp::device {

template <RowConfig kConfig>
class Forward {
 public:
  using Fetched = Inputs<kConfig, kInput, kSecond, kResidualGate, kOutputGate>;
  struct Row {
    Fragment<kConfig.stages.combined, kConfig.geometry.chunks> combined;
    FragmentOf<kOutputGate, kConfig> output_gate;
  };

  PREAMP_INLINE static Row prepare(const RowArguments& /*arguments*/, const Place<kConfig>& /*place*/,
                                   const Fetched& inputs) {
    return {combine<kConfig>(get<kInput>(inputs), get<kSecond>(inputs), get<kResidualGate>(inputs)),
            get<kOutputGate>(inputs)};
  }

  PREAMP_INLINE static Batch<kConfig> peek(const RowArguments& arguments, const Place<kConfig>& place) {
    if constexpr (kPublishes) return PartMoments<kConfig>::peek(arguments, place);
    return {};
  }

  PREAMP_INLINE Forward(const RowArguments& arguments, const Place<kConfig>& place, float tensor_value)
      : affine_(Affine<kConfig>::load_early(arguments, place)),
        scaler_(arguments, tensor_value),
        column_scaler_(arguments, tensor_value, true),
        random_(random_stream(kConfig.stages, arguments)) {}

  PREAMP_INLINE void begin(const RowArguments& arguments, const Place<kConfig>& place, const Row& row) const {
    if constexpr (kPublishes) PartMoments<kConfig>::publish(arguments, place, row.combined);
  }

  PREAMP_INLINE void finish(const RowArguments& arguments, const Place<kConfig>& place, const Row& begun,
                            const Batch<kConfig>& peeked) {
    if constexpr (kStages.tiled != 0 && kConfig.geometry.persistent != 0) sync_block();
    if constexpr (kStages.copies_columns != 0 && kStages.task == Task::transform && kStages.counts_rows != 0) {
      if (place.block_row >= place.end_row)
        return ColumnCopy<kConfig>(arguments, place)
            .store(typename Transposer<kConfig>::Columns{}, column_scaler_, random_);
    }
    store<kSum>(arguments, place, begun.combined);
    auto unrotated = normalize(arguments, place, begun.combined, affine_, peeked);
    if (kConfig.geometry.splits_rows != 0 && !place.live) return;
    if constexpr (kConfig.stages.has(kOutputGate)) {
      unrotated = gate<kConfig.stages.output_gate, kConfig.stages.result>(begun.output_gate, unrotated);
    }
    auto row = rotate<kConfig.stages.result>(arguments, place, unrotated);
    store<kResult>(arguments, place, row);
    // Rows past the end may hold a bias, or repeat the last.
    if constexpr (kStages.copies_columns != 0 || kStages.quantizer.square != 0) {
      if (rarely(place.block_row + kConfig.geometry.block_rows() > place.end_row))
        row = kept_packed(zero_unless(place.real, row));
    }
    if constexpr (kStages.folds_amax != 0) peak_.add(row, place.live);
    if constexpr (kStages.tiled != 0 && kStages.copies_columns != 0)
      Transposer<kConfig>::put(place.row_in_block, place.column_in_tile(), row);
    if constexpr (quantizes(kStages)) quantize(arguments, place, row, scaler_, random_);
    if constexpr (kConfig.geometry.band_turns != 0) {
      measure_band(arguments, place, row);
    } else if constexpr (kStages.copies_columns != 0) {
      sync_block();
      const auto column = Transposer<kConfig>::column_of_tile(arguments);
      if constexpr (kStages.task == Task::measure) {
        column_peak_.add(column, true);
      } else {
        ColumnCopy<kConfig>(arguments, place).store(column, column_scaler_, random_);
      }
    }
  }

  PREAMP_INLINE void end(const RowArguments& arguments, const Route<kConfig>& /*route*/) const {
    if constexpr (kStages.folds_amax != 0) peak_.template fold_into<0>(arguments.amax);
    if constexpr (kStages.copies_columns != 0 && kStages.task == Task::measure)
      column_peak_.template fold_into<1>(arguments.columns.amax);
  }

 private:
  static constexpr Stages kStages = kConfig.stages;
  static constexpr bool kPublishes = kConfig.geometry.parts > 1 && kConfig.stages.norm != NormKind::none;

  /// Whole rows wait in shared memory until their band is complete.
  template <class Values>
  PREAMP_INLINE void measure_band(const RowArguments& arguments, const Place<kConfig>& place, const Values& row) {
    const u32 first = place.block_row % kBandRows;
    if (first == 0) sync_block();
    Transposer<kConfig>::put(first + place.row_in_block, place.first_column, row);
    if (first + kConfig.geometry.block_rows() < kBandRows) return;
    sync_block();
    for (u32 column = thread_index() / kWarp * 64; column < kStages.width;
         column += kConfig.geometry.threads / kWarp * 64)
      column_peak_.add(Transposer<kConfig>::columns_of_band(arguments, column), true);
  }

  Affine<kConfig> affine_;
  Scaler<kConfig> scaler_;
  Scaler<kConfig> column_scaler_;
  u64 random_;
  Peak<kStages.result, kConfig.geometry.threads> peak_;
  Peak<kStages.result, kConfig.geometry.threads> column_peak_;
};

template <RowConfig kConfig>
struct Dequantize {
  using Fetched = Inputs<kConfig, kCodes>;
  using Row = FragmentOf<kCodes, kConfig>;

  PREAMP_INLINE static Row prepare(const RowArguments& /*arguments*/, const Place<kConfig>& /*place*/,
                                   const Fetched& inputs) {
    return get<kCodes>(inputs);
  }
  PREAMP_INLINE Dequantize(const RowArguments& /*arguments*/, const Place<kConfig>& /*place*/, float tensor_value)
      : global(tensor_value) {}
  PREAMP_INLINE void begin(const RowArguments& /*arguments*/, const Place<kConfig>& /*place*/,
                           const Row& /*codes*/) const {}
  PREAMP_INLINE void finish(const RowArguments& arguments, const Place<kConfig>& place, const Row& codes,
                            const Batch<kConfig>& /*peeked*/) const {
    store<kResult>(arguments, place, dequantize(arguments, place, codes, global));
  }
  PREAMP_INLINE void end(const RowArguments& /*arguments*/, const Route<kConfig>& /*route*/) const {}

  float global;
};

}  // namespace preamp::device
