// preamp's stages as device functions, for kernels of your own. Link preamp::device, and compile with nvcc as C++20.
#pragma once

#include "kernels/forward.h"

namespace preamp::device {

struct RowRecipe {
  int width;  // a multiple of 8, up to 32768
  DType dtype = DType::bfloat16;
  NormKind norm = NormKind::none;        // with a weight, and for LayerNorm a bias, of `dtype`
  int rotation = 0;                      // the block of an orthonormal Hadamard rotation: a power of two up to 256
  FormatKind format = FormatKind::none;  // any with a scale for each row or block; with its default options
};

/// Block b of a grid takes row b of row-major tensors that start on 16 bytes. It has kThreads threads, which all make
/// the same calls. A kernel normalizes and quantizes at most once, or puts a barrier before doing so again.
template <RowRecipe kRecipe>
class Row {
  PREAMP_INLINE static constexpr RowConfig configure() {
    RowConfig config{.kind = KernelKind::rows, .padding_bytes = 4};
    Stages& stages = config.stages;
    stages.width = kRecipe.width;
    stages.norm = kRecipe.norm;
    stages.combined = stages.result = stages.type[kInput] = stages.type[kResult] = kRecipe.dtype;
    if (kRecipe.norm != NormKind::none) stages.type[kWeight] = kRecipe.dtype;
    if (kRecipe.norm == NormKind::layer) stages.type[kBias] = kRecipe.dtype;
    stages.rotation.block = stages.rotation.divisor = kRecipe.rotation;
    stages.rotation.factor = 1;
    stages.rotation.unit_gain = static_cast<int>(kRecipe.rotation == 16);
    stages.quantizer = {kRecipe.format, own_element(kRecipe.format), gemm_layout(kRecipe.format),
                        is_mx(kRecipe.format) ? ScaleRounding::ceil : ScaleRounding::standard};
    stages.type[kCodes] = stages.quantizer.element;
    if (has_tensor_scale(kRecipe.format)) stages.scale_source = ScaleSource::value;
    for (int slot = 0; slot < kSlots; ++slot)
      config.access[slot].bytes = at_most(chunk_bytes(stages.type[slot]), kWidestAccess);

    Geometry& geometry = config.geometry;
    geometry.lanes = kWarp;
    geometry.tiles = ceil_div(kRecipe.width, kWarp * kChunk * (kRecipe.width <= 8192 ? 4 : 8));
    geometry.chunks = ceil_div(kRecipe.width, kWarp * kChunk * geometry.tiles);
    geometry.parts = geometry.whole_rows = 1;
    geometry.threads = geometry.row_threads();
    return config;
  }
  static constexpr RowConfig kConfig = configure();

  static_assert(kRecipe.width > 0 && kRecipe.width <= 32768 && kRecipe.width % kChunk == 0,
                "width must be a multiple of 8, up to 32768");
  static_assert(kRecipe.rotation == 0 || (kRecipe.rotation == next_power_of_two(kRecipe.rotation) &&
                                          kRecipe.rotation <= 256 && kRecipe.width % kRecipe.rotation == 0),
                "rotation must be a power of two, up to 256, that divides the width");
  static_assert(kRecipe.format != FormatKind::fp8_128x128, "format must not have scales that span rows");

 public:
  static constexpr int kThreads = kConfig.geometry.threads;
  /// What one thread holds: `values.chunk[k][i]` is the float at `column(k, i)`. `Values::of(function of k and i)`
  /// rounds new ones, which must be zero where a thread holds no element.
  using Values = Fragment<kRecipe.dtype, kConfig.geometry.chunks>;

  PREAMP_INLINE Row() : place_(Route<kConfig>(grid_arguments(), block_index()), 0) {}

  [[nodiscard]] PREAMP_INLINE u32 column(int k, int i) const { return place_.column(k) + i; }
  [[nodiscard]] PREAMP_INLINE bool holds(int k) const { return place_.holds(k); }

  [[nodiscard]] PREAMP_INLINE Values load(const void* tensor) const {
    RowArguments arguments = grid_arguments();
    bind<kInput>(arguments, tensor);
    return device::load<kInput>(arguments, place_);
  }

  PREAMP_INLINE void store(const Values& values, void* tensor) const {
    RowArguments arguments = grid_arguments();
    bind<kResult>(arguments, tensor);
    device::store<kResult>(arguments, place_, values);
  }

  [[nodiscard]] PREAMP_INLINE Values normalize(const Values& values, float eps, const void* weight,
                                               const void* bias = nullptr) const {
    RowArguments arguments = grid_arguments();
    arguments.eps = eps;
    arguments.operand[kWeight].data = writable(weight);
    arguments.operand[kBias].data = writable(bias);
    return device::normalize(arguments, place_, values, Affine<kConfig>{}, Batch<kConfig>{});
  }

  [[nodiscard]] PREAMP_INLINE Values rotate(const Values& values) const {
    constexpr int kLevels = log2_of(kRecipe.rotation);
    RowArguments arguments = grid_arguments();
    arguments.gain = (kLevels % 2 == 0 ? 1.F : 1.41421356F) * (1 << kLevels / 2);
    return device::rotate<kRecipe.dtype>(arguments, place_, values);
  }

  /// `data` and `scales` are as `quantized_specs` describes, padding included. fp8_tensor and nvfp4 take a tensor-wide
  /// decode scale, which is not stored.
  PREAMP_INLINE void quantize(const Values& values, void* data, void* scales, float tensor_scale = 1.F) const {
    constexpr int kPaddingStores = row_multiple(kConfig.stages.quantizer.layout) * padding_stores_per_row(kConfig);
    RowArguments arguments = grid_arguments();
    bind<kCodes>(arguments, data);
    arguments.scales = writable(scales);
    device::quantize(arguments, place_, values, Scaler<kConfig>(arguments, tensor_scale), 0);
    for (u32 share = block_index(); share * kPaddingStoresPerThread * kThreads < kPaddingStores; share += grid_blocks())
      zero_padding_rows<kConfig>(arguments, share);
  }

 private:
  PREAMP_INLINE static RowArguments grid_arguments() {
    RowArguments arguments{};
    arguments.rows = arguments.scale_rows = arguments.row_blocks = grid_blocks();
    return arguments;
  }

  PREAMP_INLINE static u8* writable(const void* address) { return static_cast<u8*>(const_cast<void*>(address)); }

  template <Slot kSlot>
  PREAMP_INLINE static void bind(RowArguments& arguments, const void* tensor) {
    arguments.operand[kSlot] = {writable(tensor), kRecipe.width / kChunk * chunk_bytes(kConfig.stages.type[kSlot])};
  }

  Place<kConfig> place_;
};

}  // namespace preamp::device
