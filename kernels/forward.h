// The work of a forward pass on one row, and of dequantizing it.
#pragma once

#include "kernels/combine.h"
#include "kernels/normalize.h"
#include "kernels/quantize.h"
#include "kernels/rotate.h"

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
        tensor_multiplier_(tensor_scale(kConfig.stages, tensor_value).multiplier) {}

  PREAMP_INLINE void begin(const RowArguments& arguments, const Place<kConfig>& place, const Row& row) const {
    if constexpr (kPublishes) PartMoments<kConfig>::publish(arguments, place, row.combined);
  }

  PREAMP_INLINE void finish(const RowArguments& arguments, const Place<kConfig>& place, const Row& begun,
                            const Batch<kConfig>& peeked) const {
    store<kSum>(arguments, place, begun.combined);
    auto unrotated = normalize(arguments, place, begun.combined, affine_, peeked);
    if (kConfig.geometry.splits_rows != 0 && !place.live) return;
    if constexpr (kConfig.stages.has(kOutputGate)) {
      unrotated = gate<kConfig.stages.output_gate, kConfig.stages.result>(begun.output_gate, unrotated);
    }
    const auto row = rotate<kConfig.stages.result>(arguments, place, unrotated);
    store<kResult>(arguments, place, row);
    if constexpr (kConfig.stages.task == Task::measure) {
      // Rows past the end may hold a bias and nothing else.
      const int amax = amax_over_threads<kConfig.geometry.threads>(place.real ? row : decltype(row){}, place);
      if (thread_index() == 0 && place.stores) atomic_max(arguments.amax, amax);
    } else if constexpr (kConfig.stages.quantizer.format != FormatKind::none) {
      quantize(arguments, place, row, tensor_multiplier_);
    }
  }

  PREAMP_INLINE void end(const RowArguments& /*arguments*/, const Route<kConfig>& /*route*/) const {}

 private:
  static constexpr bool kPublishes = kConfig.geometry.parts > 1 && kConfig.stages.norm != NormKind::none;

  Affine<kConfig> affine_;
  float tensor_multiplier_;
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
