#include "src/plan/staging.h"

#include <algorithm>

#include "kernels/shared_layout.h"
#include "src/plan/access.h"
#include "src/plan/cut.h"
#include "src/plan/stages.h"

namespace preamp::plan {
namespace {

/// Sets how far a looping block reads ahead, with room for `depth` stages.
void pace_ring(RowConfig& config, const RowPass& pass, Hardware hardware, int depth) {
  const Stages& stages = config.stages;
  Geometry& geometry = config.geometry;
  const bool backward = stages.task == Task::backward;
  const int columns = geometry.whole_rows != 0 ? geometry.block_rows() * std::min(stages.width, geometry.part_span())
                                               : geometry.threads * geometry.chunks * kChunk;
  const int turn_bytes = std::max(geometry.resident * columns * streamed_bytes(stages), 1);
  // Shifting is limited by instructions, and barriers leave gaps that a second turn fills.
  const bool shifts = streams_misaligned(config);
  const bool waits = geometry.parts > 1 || (geometry.interleaved != 0 && (backward || geometry.resident == 1));
  const int wanted = waits ? 2 : std::min(ceil_div(kFewestBytesInFlight, turn_bytes), shifts ? 1 : 3);
  geometry.lag = std::min(geometry.lag, std::max(depth - 2, 1));
  geometry.ahead = std::max(std::min(wanted, depth - 1 - geometry.lag), 1);

  // A late refill takes half a turn's bytes out of flight, and keeps records from queueing behind them.
  const bool crowded = geometry.ahead * turn_bytes > kMostBytesInFlight + (geometry.ahead == 1 ? turn_bytes / 4 : 0);
  geometry.refills_late = static_cast<int>(geometry.parts > 1 || (crowded && !shifts));
  // Where those bytes already keep the memory busy, prefetching more costs a fifth.
  const bool sparse = geometry.threads <= kMediumBlock && geometry.ahead == 1 && turn_bytes <= 32 << 10;
  geometry.prefetches = static_cast<int>(hardware.has_fast_memory && backward && sparse && !waits && !shifts &&
                                         pass.arguments.rows > kFewRows);
}

/// Whether the operands that pass through shared memory fit there.
bool try_staging(RowConfig& config, const RowPass& pass, Hardware hardware, bool inputs) {
  Geometry& geometry = config.geometry;
  // Less what kernels declare themselves, and what the driver keeps for each block.
  const auto room_for = [&](int blocks) { return hardware.shared_bytes / blocks - 24 * geometry.threads - 2048; };
  if (!stage_operands(config, pass, inputs)) return true;
  if (const int stage = stage_bytes(config); stage > 0 && geometry.persistent != 0)
    pace_ring(config, pass, hardware,
              (room_for(geometry.resident) - outbox_bytes(config) - rotation_bytes(config)) / stage);
  return dynamic_shared_bytes(config) <= room_for(1);
}

}  // namespace

void use_shared_memory(RowConfig& config, const RowPass& pass, Hardware hardware) {
  Geometry& geometry = config.geometry;
  const Geometry direct = geometry;
  if (try_staging(config, pass, hardware, true)) return;
  const bool divisible = direct.whole_rows == 0 || direct.threads % (2 * direct.tiles * kWarp) == 0;
  if (divisible && direct.threads % (2 * kWarp) == 0 && !config.stages.rotation.is_shared() &&
      direct.interleaved == 0 && config.stages.tiled == 0) {
    geometry = direct;
    geometry.threads /= 2;
    if (try_staging(config, pass, hardware, true)) return;
  }
  const auto unstage = [&] {
    choose_accesses(config, pass);
    geometry = direct;
    geometry.prefetches = geometry.whole_rows;
  };
  unstage();
  if (direct.interleaved != 0 || !try_staging(config, pass, hardware, false)) unstage();
}

}  // namespace preamp::plan
