// Strides and views for the tensors around preamp's calls. Everything counts elements, in 64 bits.
#pragma once

#include <cstdint>

#include "preamp/tensor.h"

namespace preamp {

/// The order in memory of a tensor whose shape is [N, C, spatial axes...], outermost axis first.
enum class MemoryOrder : int {
  channels_first,  // NCHW
  channels_last,   // NHWC
  batch_last,      // CHWN
};

Dims dense_strides(const Dims& shape, MemoryOrder order = MemoryOrder::channels_first);

/// Throws ValueError for an index outside the shape.
std::int64_t offset_of(const Dims& index, const Dims& shape, const Dims& strides);

/// Its inverse, for positive strides whose axes nest. Throws ValueError if no element has this offset.
Dims index_of(std::int64_t offset, const Dims& shape, const Dims& strides);

/// Along one axis.
struct Convolution {
  std::int64_t filter = 1;
  std::int64_t padding = 0;  // on each side
  std::int64_t stride = 1;
  std::int64_t dilation = 1;

  /// Throws ValueError if the filter does not fit the padded input.
  [[nodiscard]] std::int64_t output_extent(std::int64_t input) const;
};

/// How the inputs of attention lie in memory, outermost axis first.
enum class AttentionLayout : int {
  packed_qkv,      // one buffer: [batch, sequence, 3, heads, head size]
  packed_kv,       // Q as if separate, and one buffer: [batch, sequence, 2, heads, head size]
  sequence_first,  // one buffer: [sequence, batch, heads, 3, head size]
  separate,        // each [batch, sequence, heads, head size]
};

enum class AttentionMatrix : int {
  query,
  key,
  value,
  query_transposed,
  key_transposed,
  value_transposed,
  scores,
  output
};

struct Attention {
  AttentionLayout layout = AttentionLayout::separate;
  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;  // as many as the queries, where they share a buffer
  std::int64_t head_size = 0;

  /// A matrix as [batch, heads, rows, columns], within the `buffer` that holds it. Scores are [queries, keys], and
  /// dense. The output lies as a separate Q does, or under `sequence_first` as [sequence, batch, heads, head size].
  [[nodiscard]] TensorView view(AttentionMatrix matrix, void* buffer, DType dtype, Device device = {}) const;
};

}  // namespace preamp
