#include "src/plan/geometry.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "src/plan/access.h"
#include "src/plan/cut.h"
#include "src/plan/grid.h"
#include "src/plan/product.h"
#include "src/plan/resident.h"
#include "src/plan/stages.h"
#include "src/plan/staging.h"

namespace preamp::plan {
namespace {

/// A wide row's latency is mostly one multiprocessor's link to the L2 cache, which splitting the row relieves.
constexpr int kFewestTilesToSplit = 5;

constexpr int kLargestBlock = 640;     // leaves each thread 96 registers
constexpr int kPackedThreads = 768;    // of a multiprocessor, which leave each other 80
constexpr int kCrowdedThreads = 1024;  // and 64

/// 1 if there is a norm, and a thread's weight and bias take no more than so many registers.
int affine_fits(const RowConfig& config, int registers) {
  const Stages& stages = config.stages;
  const int bytes = bytes_of(stages, kWeight) + (stages.task == Task::backward ? 0 : bytes_of(stages, kBias));
  return static_cast<int>(stages.norm != NormKind::none &&
                          config.geometry.chunks * kChunk * std::max(bytes, 4) <= 4 * registers);
}

/// Looping pays where instructions, not memory, set the time, and where 128 registers hold the unpacked weights and
/// two rows. NVFP4 leaves too few.
bool gains_by_looping(const RowConfig& config) {
  const Stages& stages = config.stages;
  const bool heavy = stages.rotation.block != 0 || is_mx(stages.quantizer.format);
  const bool fits = config.geometry.chunks <= 4 && is_lean(stages) && !stages.has(kBias) &&
                    stages.quantizer.format != FormatKind::nvfp4 && stages.stochastic == 0 &&
                    !streams_misaligned(config);
  return stages.norm == NormKind::rms && heavy && fits && !stages.rotation.is_shared();
}

/// A LayerNorm of odd rows spends much on its masks and on the ends of its weights, which a looping block does once.
bool gains_by_keeping_masks(const RowConfig& config, const RowPass& pass) {
  return config.stages.norm == NormKind::layer && config.geometry.tiles == 1 && config.geometry.lanes > 8 &&
         pass.arguments.rows * config.stages.width > kFewElements;
}

/// A wide norm that keeps its row packed needs only 80 registers. That pays where another block hides a quantizer's
/// instructions, or where only one would fit.
bool gains_by_staying_packed(const RowConfig& config) {
  const Stages& stages = config.stages;
  const Geometry& geometry = config.geometry;
  const bool lean = stages.norm != NormKind::none && geometry.chunks > 4 && is_lean(stages) &&
                    stages.rotation.block == 0 && stages.stochastic == 0 &&
                    std::max(bytes_of(stages, kWeight), bytes_of(stages, kBias)) <= 2;
  const bool layer = stages.norm == NormKind::layer;
  if (!lean || geometry.threads > kRoomyBlock || (layer && streams_misaligned(config))) return false;
  // Two such blocks have 96 registers.
  if (geometry.threads > kMediumBlock && geometry.threads <= kLargestBlock / 2) return true;
  const bool masked_scales = is_mx(stages.quantizer.format) && geometry.overhangs(stages.width);
  const bool spills =
      stages.quantizer.format == FormatKind::nvfp4 || (layer && (stages.combined == DType::float16 || masked_scales));
  return !spills && (quantizes(stages) || geometry.threads > kMediumBlock);
}

/// Whether a norm lacks the registers for an unpacked or centred copy of its row, beside the row that a rescue needs.
bool must_stay_packed(const RowConfig& config) {
  const Stages& stages = config.stages;
  const Geometry& geometry = config.geometry;
  if (stages.norm == NormKind::none || geometry.chunks <= 4) return false;
  const bool layer = stages.norm == NormKind::layer;
  if (stages.combined == DType::float32) return layer;
  // A looping warp also keeps the masks of its odd rows.
  if (layer && geometry.persistent != 0 && geometry.tiles == 1 && geometry.chunks == 8) return true;
  return geometry.threads * std::max(geometry.resident, 1) > kLargeBlock;
}

/// The barriers of a rotation leave gaps that only more blocks fill.
void crowd_blocks(Geometry& geometry) {
  geometry.early_affine = 0;
  if (geometry.chunks > 4 && geometry.threads <= kLargestBlock / 2) geometry.resident = std::max(geometry.resident, 2);
}

/// A product of floats with few sums needs only 72 registers, and a second block loads while the first multiplies.
bool gains_by_pairing_blocks(const RowConfig& config) {
  const Geometry& geometry = config.geometry;
  return config.product.planes > 1 && config.product.row_tiles * config.product.column_tiles <= 8 &&
         geometry.chunks <= 4 && geometry.prefetches != 0 && geometry.threads > kRoomyBlock &&
         geometry.threads < kLargeBlock;
}

/// For many rows of a block each, trades registers for blocks that overlap.
void fill_multiprocessors(RowConfig& config) {
  const Stages& stages = config.stages;
  Geometry& geometry = config.geometry;
  geometry.prefetches = 1;
  // Given a limit, the compiler uses the registers up to it, and loads the modulation early.
  if (geometry.chunks > 4 || stages.has(kAdaScale) || stages.has(kAdaShift))
    geometry.resident = kLargeBlock / geometry.threads;
  if (gains_by_staying_packed(config)) geometry.resident = kPackedThreads / geometry.threads;
  if (stages.rotation.is_shared()) crowd_blocks(geometry);
  // A weight, a bias and a quantizer together take the registers of a further block.
  if (stages.has(kBias) && quantizes(stages)) geometry.early_affine = 0;
  // Such a block is short of registers.
  if (stages.quantizer.format == FormatKind::nvfp4 && stages.rotation.block != 0 && geometry.tiles > 6)
    geometry.early_affine = 0;
}

/// Each block takes the next rows and ends, which balances the load best.
void launch_by_rows(RowConfig& config, const RowPass& pass) {
  const Stages& stages = config.stages;
  Geometry& geometry = config.geometry;
  const i64 rows = pass.arguments.rows;
  if (!needs_whole_rows(stages) || geometry.tiles == 1) {
    geometry.threads = kSmallBlock;
    // With one warp to a row, more rows at once hide more latency than early weights do.
    if (stages.has(kBias) && stages.task != Task::backward && rows * stages.width > kFewElements)
      geometry.early_affine = 0;
    return;
  }
  geometry.threads = geometry.row_threads();
  // In place, one portion could overwrite what another has yet to read.
  const bool splits = geometry.tiles >= kFewestTilesToSplit && stages.task == Task::transform && !pass.in_place &&
                      stages.folds_amax == 0 && !scales_rows(stages.quantizer.format) && !stages.rotation.is_shared();
  if (rows <= (splits ? kMostSplitBlocks / 2 : kFewRows)) {
    geometry.splits_rows = static_cast<int>(splits);
    if (geometry.threads <= kMediumBlock && is_plain(stages) && !stages.rotation.is_shared())
      geometry.early_affine = affine_fits(config, 64);
  } else if (gains_by_looping(config)) {
    geometry.persistent = geometry.fetches_ahead = geometry.unpacked_weights = 1;
    geometry.resident = kLargeBlock / geometry.threads;
  } else {
    fill_multiprocessors(config);
  }
}

/// Each block takes a part of a row and ends.
void launch_by_clusters(RowConfig& config, const RowPass& pass) {
  Geometry& geometry = config.geometry;
  geometry.clustered = 1;
  geometry.threads = geometry.row_threads();
  if (pass.arguments.rows * geometry.parts <= kFewRows * 2 || config.stages.task == Task::backward) return;
  geometry.prefetches = 1;
  geometry.resident = (is_lean(config.stages) ? kCrowdedThreads : kPackedThreads) / geometry.threads;
  geometry.early_affine = 0;
}

/// Each block takes a square.
void launch_by_tiles(RowConfig& config, const RowPass& pass) {
  constexpr i64 kMostPrefetchedBytes = 8 << 20;
  Geometry& geometry = config.geometry;
  const Stages& stages = config.stages;
  const ColumnArguments& columns = pass.arguments.columns;
  geometry.threads = kTileSide * geometry.lanes;
  geometry.persistent = static_cast<int>(pass.sm_margin > 0);
  const bool narrow = streamed_bytes(stages) <= 4 && item_bytes(stages.result) == 2;
  const bool unrotated = (stages.rotation.block | stages.column_rotation.block | stages.stochastic) == 0;
  // Without these, 40 registers are enough.
  const bool lean = is_lean(stages) && stages.norm == NormKind::none && geometry.persistent == 0 && unrotated &&
                    !streams_misaligned(config);
  const bool one_float = streamed_bytes(stages) == 4 && stages.norm != NormKind::layer && is_plain(stages) &&
                         geometry.persistent == 0 && unrotated;
  geometry.resident = lean ? 3 : 1 + static_cast<int>(narrow || one_float);
  geometry.early_affine = 0;
  geometry.prefetches =
      static_cast<int>(i64{kTileSide} * config.stages.width * streamed_bytes(config.stages) <= kMostPrefetchedBytes);
  config.columns_aligned =
      static_cast<int>(config.stages.copies_columns != 0 && columns.column_stride == 1 &&
                       (reinterpret_cast<std::uintptr_t>(columns.data) | columns.row_stride) % 8 == 0);
}

/// Each block takes bands of whole rows, a few rows at a time.
void launch_by_bands(RowConfig& config) {
  Geometry& geometry = config.geometry;
  const int rows = std::min(static_cast<int>(std::bit_floor<u32>(kLargeBlock / geometry.row_threads())), kBandRows);
  geometry.threads = rows * geometry.row_threads();
  geometry.band_turns = kBandRows / rows;
  geometry.persistent = 1;
  geometry.fetches_ahead = 1;
  geometry.prefetches = 1;
  geometry.resident = 1;
}

/// Of a block that sums few rows. Where its threads allow, there are no more than 256 such blocks.
int columns_abreast(const RowConfig& config) {
  const int width = config.stages.width;
  const int threads = config.geometry.threads;
  return std::clamp(next_power_of_two(ceil_div(width, 256)), width > 256 ? 8 : 4, threads & -threads);
}

}  // namespace

RowConfig configure(const RowPass& pass, Hardware hardware) {
  const Stages& stages = pass.stages;
  const i64 rows = pass.arguments.rows;
  const bool with_clusters = hardware.has_clusters && pass.sm_margin == 0;
  RowConfig config{KernelKind::rows, stages, cut_rows(stages, rows, with_clusters)};
  config.padding_bytes = reinterpret_cast<std::uintptr_t>(pass.arguments.scales) % 4 == 0 ? 4 : 1;
  choose_accesses(config, pass);
  Geometry& geometry = config.geometry;
  geometry.early_affine = affine_fits(config, 32);
  if (stages.tiled != 0 || stages.copies_columns != 0) {
    stages.tiled != 0 ? launch_by_tiles(config, pass) : launch_by_bands(config);
    if (geometry.persistent == 0) use_shared_memory(config, pass, hardware);
    return config;
  }
  const bool sums_apart = sums_few_rows(stages, rows);
  const bool fits_cluster = with_clusters && geometry.parts <= kLargestCluster &&
                            (stages.task != Task::backward || is_small_backward(stages, rows));
  const bool keeps_state =
      stages.sums_before() > 0 || (streams_misaligned(config) && gains_by_keeping_masks(config, pass));
  if ((geometry.parts > 1 && !fits_cluster) || (keeps_state && !sums_apart) || pass.sm_margin > 0 ||
      stages.across != 0) {
    keep_resident(config, pass);
  } else if (geometry.parts > 1) {
    launch_by_clusters(config, pass);
  } else {
    launch_by_rows(config, pass);
  }
  if (sums_apart && geometry.persistent == 0) geometry.summed_abreast = columns_abreast(config);
  geometry.stays_packed = static_cast<int>(must_stay_packed(config));
  if (stages.rotation.is_shared()) choose_product(config, pass.arguments, hardware.shared_bytes);
  if (gains_by_pairing_blocks(config)) geometry.resident = 2;
  use_shared_memory(config, pass, hardware);
  return config;
}

RowConfig configure_column_sums(const RowPass& pass) {
  const Stages& stages = pass.stages;
  const i64 teams = teams_summed(pass.arguments, stages.sums(kWeight) || stages.sums(kBias) ? kWeight : kAdaScale);
  RowConfig config{KernelKind::column_sums};
  config.geometry.threads = kSumThreads;
  config.geometry.lanes = teams > 48 && stages.width <= 16384 ? kWarp : 8;
  if (teams <= 2 && stages.width > 32768) config.geometry.lanes = 1;
  config.stages.width = stages.width;
  config.stages.outer_row_axes = stages.outer_row_axes;
  config.stages.outer_column_axes = stages.outer_column_axes;
  config.stages.sums_modulation = stages.sums_modulation;
  for (int slot = kWeight; slot < kCodes; ++slot) {
    if (stages.sums(slot)) config.stages.type[gradient_of(slot)] = stages.type[gradient_of(slot)];
  }
  return config;
}

}  // namespace preamp::plan
