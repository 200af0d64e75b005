// From the largest magnitude of a block to its scale, under a tensor-wide one.
#pragma once

#include "kernels/vendor.h"

namespace preamp::device {

/// The column-wise copy has the tensor-wide scale of the rows, unless it is rotated.
template <RowConfig kConfig>
PREAMP_INLINE Scale<float> scale_of_copy(const RowArguments& arguments, float tensor_value, bool of_columns) {
  if constexpr (measures_columns(kConfig.stages) && quantizes(kConfig.stages)) {
    if (of_columns) return measured_tensor_scale(kConfig.stages.quantizer, from_bits(*arguments.columns.amax));
  }
  return tensor_scale(kConfig.stages, tensor_value);
}

template <RowConfig kConfig>
class Scaler {
 public:
  PREAMP_INLINE Scaler(const RowArguments& arguments, float tensor_value, bool of_columns = false)
      : global_(scale_of_copy<kConfig>(arguments, tensor_value, of_columns).multiplier) {}

  [[nodiscard]] PREAMP_INLINE float tensor_multiplier() const { return global_; }
  [[nodiscard]] PREAMP_INLINE Scale<float> of(float amax) const {
    return group_scale<Math>(kConfig.stages.quantizer, amax, global_);
  }

 private:
  float global_;
};

}  // namespace preamp::device
