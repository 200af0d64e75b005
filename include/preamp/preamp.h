// The C++ interface: make a Plan from a Recipe once, then run it on any tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "preamp/errors.h"
#include "preamp/recipe.h"
#include "preamp/tensor.h"

namespace preamp {

inline constexpr std::int64_t kMaxWidth = std::int64_t{1} << 30;
inline constexpr std::int64_t kMaxRotation = 40 << 20;
inline constexpr std::int64_t kMinRotationMatrix = 16;
inline constexpr std::int64_t kMaxRotationMatrix = 256;

namespace rotation {
struct Table;
}

/// The tensors of one call, all on one device. Leave out those that the recipe does not use.
/// A result may be the very same view as `x`, `up` or `residual`; any other overlap is refused.
struct Operands {
  TensorView x;
  TensorView up;  // multiplies activation(x)
  TensorView residual;
  TensorView weight;
  TensorView bias;
  TensorView gate;  // its activation multiplies the input or the result of the norm
  /// The modulation, which may be broadcast along any axis that is not normalized.
  TensorView residual_gate;  // multiplies x before the residual is added
  TensorView ada_scale;      // the norm's result becomes result * (1 + ada_scale) + ada_shift
  TensorView ada_shift;
  TensorView rotation_matrix;  // R, square: each block becomes block * R. The inverse takes its transpose
  /// The tensor-wide decode scale of fp8_tensor or nvfp4, on the host or on the device. With neither it is measured.
  std::optional<float> scale_value;
  TensorView scale;
  TensorView valid_rows;     // one int32: later rows are neither read nor written
  TensorView group_offsets;  // int32 ends of groups of rows, whose scales are laid out on their own
  TensorView random_state;   // int64 seed and offset, for stochastic rounding; the call advances the offset
  TensorView amax;           // one float32, raised to the largest magnitude of the result

  TensorView out;  // the unquantized result; optional if the recipe quantizes
  TensorView residual_out;
  QuantizedView quantized;
  QuantizedView columnwise;
  /// Optional, and read by the backward pass. Only LayerNorm has a mean.
  TensorView mean;
  TensorView inverse_rms;
};

/// The gradients of the Operands with the same names. Leave out those that are not wanted.
/// That of `x`, `up` or `residual` may be the very same view as a given one.
struct Gradients {
  TensorView out;  // these two are given
  TensorView residual_out;

  TensorView x;
  TensorView up;
  TensorView residual;
  TensorView weight;
  TensorView bias;
  TensorView gate;
  TensorView residual_gate;  // these three must be broadcast alike
  TensorView ada_scale;
  TensorView ada_shift;
  /// `weight` and `bias` become alpha * new + beta * old. With a beta of zero they are not read.
  double alpha = 1;
  double beta = 0;

  /// These are as in Operands, for the gradient of `x`. A recipe's format applies to that.
  std::optional<float> scale_value;
  TensorView scale;
  TensorView random_state;
  TensorView amax;
  QuantizedView quantized;
  QuantizedView columnwise;
};

/// What the caller allocates for a call.
struct OutputSpecs {
  TensorSpec out;
  TensorSpec residual_out;
  TensorSpec data;
  TensorSpec scales;
  TensorSpec global_scale;
  TensorSpec workspace;   // needs no initial value; concurrent calls each need their own
  TensorSpec statistics;  // mean and inverse_rms
  TensorSpec columnwise_data;
  TensorSpec columnwise_scales;  // its global scale is as that of the rows
};

struct Launch {
  void* stream = nullptr;  // a cudaStream_t
  TensorView workspace;
  DependentLaunch dependent_launch = DependentLaunch::wait;
  int sm_margin = 0;  // multiprocessors to leave free
  /// For a tensor that several devices share. Called between measuring largest magnitudes and using them, it replaces
  /// these words of the workspace, in stream order, by their maxima over the devices. As integers they keep a NaN.
  std::function<void(std::span<std::int32_t>)> reduce_amax;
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

  /// Checks a backward pass and describes its workspace. It reads no data.
  [[nodiscard]] TensorSpec backward_workspace(const Operands& operands, const Gradients& gradients) const;
  /// `operands` are those of the forward call, with its statistics. `out` and `residual` are not read; nor is `x` if
  /// there is a `residual_out`, unless the residual gate's gradient is wanted.
  void backward(const Operands& operands, const Gradients& gradients, const Launch& launch = {}) const;

 private:
  Recipe recipe_;
  std::shared_ptr<const rotation::Table> signs_;
  std::shared_ptr<const rotation::Table> column_signs_;
};

/// The `data`, `scales` and `global_scale` that hold a tensor of this shape.
OutputSpecs quantized_specs(const Format& format, const Dims& shape, int groups = 0);

/// Those of a recipe's format, and of any column-wise copy.
OutputSpecs recipe_specs(const Recipe& recipe, const Dims& shape, int groups = 0);

/// That of a recipe's column-wise copy: [width, rows], with as many more rows of zeros as fill a byte or a rotation.
Dims columnwise_shape(const Recipe& recipe, const Dims& shape);

/// Throws unless these are the tensors of one that has this format.
void check_quantized(const Format& format, const QuantizedView& quantized);

/// Writes `data * scales * global_scale` to `out`.
void dequantize(const Format& format, const QuantizedView& quantized, const TensorView& out, const Launch& launch = {});

}  // namespace preamp
