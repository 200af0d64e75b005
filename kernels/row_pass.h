// One pass over the rows of a tensor, as the planner hands it to any back end. A row is the elements that are
// normalized together, wherever they lie.
#pragma once

#include "numerics/random.h"
#include "numerics/rotations.h"
#include "numerics/scales.h"

namespace preamp {

/// The operands, each addressed by row and column. One that is broadcast along an axis has a stride of zero there.
enum Slot : int {
  kInput,
  kSecond,
  kResult,
  kSum,
  kOutputGate,
  kWeight,
  kBias,
  kResidualGate,  // these three are the modulation
  kAdaScale,
  kAdaShift,
  kCodes,
  kMean,
  kInverseRms,
  kFirstGradient,
};
inline constexpr int kSlots = kFirstGradient + kCodes;

/// For the slots before kCodes.
// NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): gradients have no names of their own
PREAMP_INLINE constexpr Slot gradient_of(int slot) { return static_cast<Slot>(kFirstGradient + slot); }

PREAMP_INLINE constexpr bool is_statistic(int slot) { return slot == kMean || slot == kInverseRms; }

enum class Task : int {
  transform,   // the stages, from kInput to kResult and kCodes
  measure,     // the same stages, writing nothing but largest magnitudes and the rows' moments
  dequantize,  // from kCodes to kResult
  backward,    // from the gradients of kResult and kSum to the others
};

enum class ScaleSource : int { none, value, tensor, measured };

inline constexpr int kMaxOuterAxes = 9;  // those of a tensor, and those that slice a rotation
inline constexpr int kChunk = 8;         // adjacent elements that a GPU thread handles together

/// What a pass computes. A kernel is specialised on this and keyed by its bytes, so every member is one int.
struct Stages {
  Task task;
  int width;
  int outer_row_axes;  // besides the innermost, after merging
  int outer_column_axes;
  int across;          // the input's neighbours in memory are in the next row, not the next column
  DType type[kSlots];  // `none` for an absent operand
  Activation gate;     // without one, kSecond is a residual
  DType combined;      // of the sum or the gated product
  NormKind norm;
  DType normalized;  // what the norm rounds to before the weight multiplies, if anything
  int zero_centered;
  Activation output_gate;
  DType result;
  Rotator rotation;
  Quantizer quantizer;
  ScaleSource scale_source;
  DType given_scale;
  int stochastic;
  int folds_amax;     // the result's largest magnitude goes into `amax`
  int counts_rows;    // a value on the device says how many rows are valid
  int grouped;        // offsets on the device end groups of rows, the last of which ends the valid rows
  int tiled;          // a GPU's block takes a square of the tensor, and a norm reads its moments
  int saves_moments;  // for such a pass
  int copies_columns;
  Rotator column_rotation;
  int sums_modulation;  // its gradients are summed over each group of rows

  [[nodiscard]] PREAMP_INLINE constexpr bool has(int slot) const { return type[slot] != DType::none; }
  [[nodiscard]] PREAMP_INLINE constexpr bool limits_rows() const { return counts_rows != 0 || grouped != 0; }
  /// Whether this operand's gradient is wanted, and is a sum over rows.
  [[nodiscard]] PREAMP_INLINE constexpr bool sums(int slot) const {
    return slot >= kWeight && has(gradient_of(slot)) && (slot <= kBias || sums_modulation != 0);
  }
  [[nodiscard]] PREAMP_INLINE constexpr int sums_before(int slot = kCodes) const {
    int count = 0;
    for (int earlier = kWeight; earlier < slot; ++earlier) count += sums(earlier) ? 1 : 0;
    return count;
  }
  /// Whether the pass reads this operand, and every row has values of its own.
  [[nodiscard]] PREAMP_INLINE constexpr bool streams(int slot) const {
    const bool saved_or_given =
        slot == kSum || is_statistic(slot) || slot == gradient_of(kResult) || slot == gradient_of(kSum);
    return has(slot) &&
           (slot == kInput || slot == kSecond || slot == kOutputGate || (task == Task::backward && saved_or_given));
  }
  /// Whether the pass writes this operand, a row at a time.
  [[nodiscard]] PREAMP_INLINE constexpr bool writes(int slot) const {
    if (task == Task::backward)
      return has(slot) &&
             (slot == kCodes || (slot >= kFirstGradient && !streams(slot) && !sums(slot - kFirstGradient)));
    return has(slot) && (slot == kResult || (task == Task::transform && (slot == kSum || slot == kCodes)));
  }
  /// What the norm reads in a backward pass: the sum that the forward pass stored, or else its input.
  [[nodiscard]] PREAMP_INLINE constexpr Slot saved() const { return has(kSum) ? kSum : kInput; }
};

/// Whether the pass writes codes and scales.
PREAMP_INLINE constexpr bool quantizes(const Stages& stages) {
  return stages.quantizer.format != FormatKind::none && stages.task != Task::dequantize;
}

/// Whether the column-wise copy has a tensor-wide scale of its own.
PREAMP_INLINE constexpr bool measures_columns(const Stages& stages) {
  return stages.column_rotation.block != 0 &&
         (stages.task == Task::measure || has_tensor_scale(stages.quantizer.format));
}

inline constexpr int kTileSide = 128;
inline constexpr int kMomentBytes = 16;  // of each row

/// The column-wise copy: the result's transpose, with rows of `width` elements.
struct ColumnArguments {
  u8* data;
  i64 row_stride;
  i64 column_stride;
  u8* scales;
  float* scale_out;
  int* amax;
  int width;
  float gain;
  u8 sign_bits[kTileSide / 8];
};

struct OuterAxis {
  i64 inner_size;     // of the axis just inside it
  double reciprocal;  // of that, which divides any index below 2^50 exactly, and faster than integers do
  i64 stride[kSlots];
};

/// Addresses and values, with those of the common path first so that they share cache lines. Strides are in bytes.
struct CommonArguments {
  u32 row_blocks;  // these six are the GPU back end's
  u32 blocks;      // of rows, then the trailer
  u32 first_summing_block;
  int release_early;
  int rows_ahead;  // of a prefetch
  int step;        // of an exchange that takes several launches, or kInOneLaunch
  float eps;
  float gain;  // of a rotation, times its divisor
  float scale_value;
  i64 rows;
  u8* scales;          // of rows or blocks
  i64 scale_rows;      // see scale_rows() in numerics/layouts.h
  const u8* scale_in;  // the caller's tensor-wide scale, or the measured largest magnitude
  float* scale_out;    // where the tensor-wide scale is recorded
  int* amax;           // the bits of the tensor's largest magnitude
  struct {
    u8* data;
    i64 row_stride;
  } operand[kSlots];
  // Rows come in groups of adjacent ones. Each group has `slices` teams, and each team its own partial sums.
  i64 groups;
  i64 group_rows;
  i64 slices;
  u8* partials;
  u8* scratch;  // the records that a GPU's blocks exchange, or the reference back end's rows
  float alpha;  // the gradients of weight and bias are alpha * new + beta * old
  float beta;
  const u8* matrix;      // of a rotation: the caller's, or a table
  i64 matrix_stride[2];  // along the result, then along the sum
  const u8* signs;       // if their period is too long for the next
  u8 sign_bits[kInlineSigns / 8];
};

/// With those of row limits, stochastic rounding and tiles.
struct DirectArguments : CommonArguments {
  const int* valid_rows;
  const int* group_ends;
  int group_count;
  int rows_per_valid;  // that each of the tensor's has been divided into
  RandomState* random;
  int random_step;  // past the state's offset
  u8* moments;
  ColumnArguments columns;
};

/// With those of operands that are not read or written straight along a row.
struct RowArguments : DirectArguments {
  const u8* end[kSlots];  // of the memory of each streamed operand
  i64 column_stride[kSlots];
  OuterAxis outer[kMaxOuterAxes];  // those of the rows, innermost first, then those of the columns
};

namespace rotation {
struct Table;
}

struct RowPass {
  Stages stages;
  RowArguments arguments;
  bool in_place;   // an output is also an input
  bool reference;  // for the float64 back end
  int sm_margin;
  struct {
    void* start;
    i64 bytes;
  } cleared;                      // before the pass
  const rotation::Table* matrix;  // these two, if present, need a copy on a GPU
  const rotation::Table* signs;
  struct {
    double eps;
    double gain;
    double alpha;
    double beta;
  } exact;  // what the arguments were rounded from
};

/// The signs of the eight positions from a multiple of eight, within their period.
PREAMP_INLINE u32 sign_byte(const Stages& stages, const RowArguments& arguments, u32 position) {
  return sign_period(stages.rotation.signs) <= kInlineSigns ? arguments.sign_bits[position / 8]
                                                            : arguments.signs[position / 8];
}

/// The rows that a pass visits.
PREAMP_INLINE i64 valid_rows(const Stages& stages, const RowArguments& arguments) {
  i64 rows = arguments.rows;
  const auto limit = [&](int count) { rows = at_most(rows, i64{at_least(count, 0)} * arguments.rows_per_valid); };
  if (stages.counts_rows != 0) limit(*arguments.valid_rows);
  if (stages.grouped != 0) limit(arguments.group_ends[arguments.group_count - 1]);
  return rows;
}

/// The row of scales that a row of the tensor has.
PREAMP_INLINE i64 scale_row_of(const Stages& stages, const RowArguments& arguments, i64 row) {
  if (stages.grouped == 0) return scale_height(stages.quantizer) == 1 ? row : row / scale_height(stages.quantizer);
  return row + padding_before(stages.quantizer.layout, arguments.group_ends, arguments.group_count, row);
}

PREAMP_INLINE u64 random_stream(const Stages& stages, const RowArguments& arguments) {
  return stages.stochastic != 0 ? stream_of(*arguments.random) + arguments.random_step : 0;
}

/// Under a given FP8 scale a NaN or Inf becomes a NaN code. Under a computed one, the scale carries it.
PREAMP_INLINE constexpr bool keeps_nan_codes(const Stages& stages) {
  return stages.quantizer.format == FormatKind::fp8_tensor && stages.scale_source != ScaleSource::measured;
}

/// `value` is the measured largest magnitude, or else the caller's decode scale.
PREAMP_INLINE Scale<float> tensor_scale(const Stages& stages, float value) {
  return stages.scale_source == ScaleSource::measured ? measured_tensor_scale(stages.quantizer, value)
                                                      : given_tensor_scale(value);
}

/// The bytes from index 0 to `index`, along an axis of this stride and the `count` axes outside it.
template <class Index>
PREAMP_INLINE i64 offset_along(i64 stride, const OuterAxis* outer, int count, int slot, Index index) {
  i64 offset = 0;
  for (int axis = 0; axis < count; ++axis) {
    const double middle = static_cast<double>(index) + 0.5;
    const auto quotient = static_cast<Index>(middle * outer[axis].reciprocal);
    offset += (index - quotient * static_cast<Index>(outer[axis].inner_size)) * stride;
    index = quotient;
    stride = outer[axis].stride[slot];
  }
  return offset + index * stride;
}

/// How many of `count` outer axes `offset_along` needs for this operand, which steps evenly through the rest.
PREAMP_INLINE int axes_needed(i64 stride, const OuterAxis* outer, int count, int slot) {
  int needed = 0;
  for (int axis = 0; axis < count; ++axis) {
    if (outer[axis].stride[slot] != stride * outer[axis].inner_size) needed = axis + 1;
    stride = outer[axis].stride[slot];
  }
  return needed;
}

PREAMP_INLINE u8* row_start(const RowArguments& arguments, int outer_row_axes, int slot, i64 row) {
  return arguments.operand[slot].data +
         offset_along(arguments.operand[slot].row_stride, arguments.outer, outer_row_axes, slot, row);
}

PREAMP_INLINE i64 column_offset(const Stages& stages, const RowArguments& arguments, int slot, u32 item) {
  return offset_along(arguments.column_stride[slot], arguments.outer + stages.outer_row_axes, stages.outer_column_axes,
                      slot, item);
}

/// Whether an operand's columns are on several axes, and not one stride apart.
PREAMP_INLINE bool is_folded(const Stages& stages, const RowArguments& arguments, int slot) {
  return axes_needed(arguments.column_stride[slot], arguments.outer + stages.outer_row_axes, stages.outer_column_axes,
                     slot) != 0;
}

/// Fewer elements take less time than waking a CPU's thread.
inline constexpr i64 kElementsPerThread = 16384;

struct RowSpan {
  i64 begin;
  i64 end;
};

/// An even share of a group's rows.
PREAMP_INLINE RowSpan rows_of_team(const RowArguments& arguments, i64 team) {
  const i64 first = team / arguments.slices * arguments.group_rows;
  const i64 slice = team % arguments.slices;
  return {first + arguments.group_rows * slice / arguments.slices,
          first + arguments.group_rows * (slice + 1) / arguments.slices};
}

PREAMP_INLINE constexpr int partial_pitch(int width) { return round_up(width, 4 * kChunk); }

/// The teams whose partial sums make one group's gradient of an operand. All groups share the weight and bias.
PREAMP_INLINE i64 teams_summed(const RowArguments& arguments, int slot) {
  return (slot <= kBias ? arguments.groups : 1) * arguments.slices;
}

/// Whether finishing a group stores this operand's gradient. With no groups there is still a first.
PREAMP_INLINE bool stores_sum(const Stages& stages, const RowArguments& arguments, int slot, i64 group) {
  return stages.sums(slot) && (slot <= kBias ? group == 0 : group < arguments.groups);
}

/// One team's partial sums of an operand's gradient.
template <class Real>
PREAMP_INLINE Real* partial_sums(const Stages& stages, const RowArguments& arguments, int slot, i64 team) {
  return reinterpret_cast<Real*>(arguments.partials) +
         (team * stages.sums_before() + stages.sums_before(slot)) * partial_pitch(stages.width);
}

}  // namespace preamp
