// The C++ interface: make a Plan from a Recipe once, then run it on any tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "preamp/errors.h"
#include "preamp/recipe.h"
#include "preamp/tensor.h"

namespace preamp {

inline constexpr std::int64_t kMaxWidth = 32768;
inline constexpr std::int64_t kMaxRotation = 256;

/// The tensors of one call, all on one device. Leave out those that the recipe does not use.
/// An output may be the very same view as an input; any other overlap is refused.
struct Operands {
  TensorView x;
  TensorView up;  // multiplies activation(x)
  TensorView residual;
  TensorView weight;
  TensorView bias;
  /// The tensor-wide decode scale of fp8_tensor or nvfp4, on the host or on the device. With neither it is measured.
  std::optional<float> scale_value;
  TensorView scale;

  TensorView out;  // the unquantized result; optional if the recipe quantizes
  TensorView residual_out;
  QuantizedView quantized;
};

/// What the caller allocates for a call.
struct OutputSpecs {
  TensorSpec out;
  TensorSpec residual_out;
  TensorSpec data;
  TensorSpec scales;
  TensorSpec global_scale;
  TensorSpec workspace;  // needs no initial value; concurrent calls each need their own
};

struct Launch {
  void* stream = nullptr;  // a cudaStream_t
  TensorView workspace;
  DependentLaunch dependent_launch = DependentLaunch::wait;
};

/// A checked recipe. It is immutable, so threads may share it.
class Plan {
 public:
  explicit Plan(Recipe recipe);

  [[nodiscard]] const Recipe& recipe() const { return recipe_; }
  /// Checks the inputs of `operands` and describes the outputs. It reads no data.
  [[nodiscard]] OutputSpecs outputs(const Operands& operands) const;
  /// Checks everything, then computes on the CPU or enqueues on the GPU. A kernel is compiled at its first use.
  void run(const Operands& operands, const Launch& launch = {}) const;

 private:
  Recipe recipe_;
};

/// The `data`, `scales` and `global_scale` that hold a tensor of this shape.
OutputSpecs quantized_specs(const Format& format, const Dims& shape);

/// Writes `data * scales * global_scale` to `out`.
void dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out, const Launch& launch = {});

}  // namespace preamp
