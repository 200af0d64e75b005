#include "src/plan/rotation.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "src/plan/checks.h"
#include "src/plan/product.h"
#include "src/rotation/family.h"

namespace preamp::plan {
namespace {

Factor named_factor(const Rotation& rotation, std::int64_t order) {
  const std::optional<Factor> factor = rotation::factor_of_order(rotation.family, order);
  if (!factor) {
    fail("factor must be 1, or the order of a Paley or Williamson matrix that is at most ", kLargestFactor,
         " and no power of two; got ", order);
  }
  return *factor;
}

Factor checked_factor(const Rotation& rotation, std::int64_t block) {
  const std::string_view which = rotation.block ? "" : " (the whole row)";
  if (block < 1) fail("rotation must have a positive block size, got ", block, which);
  const std::optional<Factor> factor =
      rotation.factor ? named_factor(rotation, *rotation.factor) : rotation::default_factor(rotation.family, block);
  if (!factor || block > kMaxRotation) {
    fail("rotation must have a block size ",
         block > kMaxRotation ? "of at most 40 * 2^20" : "that has a Hadamard matrix", ", got ", block, which,
         "; the largest block that would work is ", rotation::largest_block(rotation.family, block, kMaxRotation));
  }
  if (block % factor->order != 0 || !std::has_single_bit(static_cast<u64>(block / factor->order))) {
    fail("rotation must have a block size that is its factor, ", factor->order, ", times a power of two; got ", block,
         which);
  }
  return *factor;
}

void check_signs(const Rotation& rotation, std::int64_t block) {
  if (!rotation.signs.empty() && std::ssize(rotation.signs) != block) {
    fail("signs must have one entry for each of the block's ", block, " positions, got ", rotation.signs.size());
  }
}

std::int64_t checked_order(const Rotation& rotation, const TensorView& matrix) {
  check_floating("rotation", matrix.dtype);
  const Dims& shape = matrix.shape;
  if (shape.rank() != 2 || shape[0] != shape[1] || shape[0] < kMinRotationMatrix || shape[0] > kMaxRotationMatrix) {
    fail("rotation must be a square matrix of order ", kMinRotationMatrix, " to ", kMaxRotationMatrix, ", got shape ",
         shape);
  }
  if (rotation.block.value_or(shape[0]) != shape[0] || rotation.factor) {
    fail("rotation must have no block size or factor but its matrix's order, ", shape[0]);
  }
  return shape[0];
}

/// `norm` is what the matrix times its transpose has on its diagonal.
void add_gain(RowPass& pass, const Rotation& rotation, double norm) {
  const auto applied = [&](double gain) {
    return (rotation.inverse && rotation.gain ? 1 / (gain * norm) : gain) * pass.stages.rotation.divisor;
  };
  const double gain = rotation.gain.value_or(1 / std::sqrt(norm));
  pass.exact.gain = applied(gain);
  // A caller's gain is rounded to float32 before it is inverted.
  pass.arguments.gain = static_cast<float>(applied(rotation.gain ? static_cast<float>(gain) : gain));
}

}  // namespace

void check_rotation(const Rotation& rotation) {
  if (rotation.factor) named_factor(rotation, *rotation.factor);
  if (rotation.block) {
    checked_factor(rotation, *rotation.block);
    check_signs(rotation, *rotation.block);
  }
  if (std::ssize(rotation.signs) > kMaxRotation) fail("signs must be at most 40 * 2^20, got ", rotation.signs.size());
  for (const int sign : rotation.signs) {
    if (sign != 1 && sign != -1) fail("signs must be +1 or -1, got ", sign);
  }
  if (rotation.gain && !(std::abs(*rotation.gain) >= 0x1p-100 && std::abs(*rotation.gain) <= 0x1p100)) {
    fail("gain must have a magnitude between 2^-100 and 2^100, got ", *rotation.gain);
  }
}

void add_rotation(Call& call, const std::optional<Rotation>& wanted, const TensorView& matrix) {
  if (!wanted) return check_matches("rotation_matrix", matrix, {});
  const Rotation& rotation = *wanted;
  const std::int64_t width = checked_width("x", call.input->shape, Axes::last_of(call.input->shape));
  const std::int64_t block = matrix ? checked_order(rotation, matrix) : rotation.block.value_or(width);
  const bool transposed = rotation.inverse != (call.pass.stages.task == Task::backward);
  if (!matrix) call.matrix = {checked_factor(rotation, block), transposed};
  check_signs(rotation, block);
  if (width % block != 0) fail("rotation must have a block size that divides the width, ", width, "; got ", block);

  Rotator& rotator = call.pass.stages.rotation;
  rotator.block = static_cast<int>(block);
  rotator.factor = matrix ? rotator.block : call.matrix.factor.order;
  rotator.matrix = matrix.dtype;
  rotator.divisor = matrix ? 1 : static_cast<int>(std::bit_ceil(static_cast<u32>(block)));
  rotator.unit_gain = static_cast<int>(!rotation.gain && block == 16);
  rotator.halved = static_cast<int>(!matrix && gains_by_halving(call.matrix.factor, rotator.run()));
  rotator.signs = static_cast<int>(rotation.signs.size());
  (transposed ? rotator.signs_last : rotator.signs_first) = static_cast<int>(rotator.signs != 0);
  add_gain(call.pass, rotation, matrix ? 1 : static_cast<double>(block));
  if (!matrix) return;
  RowArguments& arguments = call.pass.arguments;
  arguments.matrix = static_cast<const u8*>(matrix.data);
  arguments.matrix_stride[0] = matrix.strides[transposed ? 0 : 1] * item_bytes(matrix.dtype);
  arguments.matrix_stride[1] = matrix.strides[transposed ? 1 : 0] * item_bytes(matrix.dtype);
}

void bind_rotation(Call& call) {
  RowPass& pass = call.pass;
  const Rotator& rotator = pass.stages.rotation;
  if (rotator.signs != 0 && call.signs != nullptr) {
    std::memcpy(pass.arguments.sign_bits, call.signs->bytes(), sizeof(pass.arguments.sign_bits));
    pass.arguments.signs = call.signs->bytes();
    if (sign_period(rotator.signs) > kInlineSigns) pass.signs = call.signs;
  }
  if (pass.stages.column_rotation.signs != 0 && call.column_signs != nullptr)
    std::memcpy(pass.arguments.columns.sign_bits, call.column_signs->bytes(), sizeof(pass.arguments.columns.sign_bits));
  if (!rotator.is_shared() || rotator.matrix != DType::none) return;
  if (call.is_fast_on_gpu()) {
    pass.matrix = &rotation::fragment_bits(call.matrix, product_order(rotator));
  } else if (rotator.factor > 1 && rotator.run() >= kShortestLongRun && !pass.reference) {
    pass.arguments.matrix = rotation::sign_patterns(call.matrix).bytes();
  } else if (rotator.factor > 1) {
    const int repeats = pass.reference ? 1 : rotator.run();
    pass.matrix = &rotation::coefficients(call.matrix, repeats);
    pass.arguments.matrix = pass.matrix->bytes();
    pass.arguments.matrix_stride[0] = sizeof(float);
    pass.arguments.matrix_stride[1] = i64{coefficient_pitch(rotator.factor * repeats)} * i64{sizeof(float)};
  }
}

}  // namespace preamp::plan
