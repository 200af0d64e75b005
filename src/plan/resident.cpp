#include "src/plan/resident.h"

#include <algorithm>

#include "src/plan/access.h"
#include "src/plan/cut.h"
#include "src/plan/stages.h"
#include "src/plan/staging.h"

namespace preamp::plan {
namespace {

/// Before rounding down to whole rows.
int looping_threads(const RowConfig& config, const RowPass& pass) {
  const Stages& stages = config.stages;
  const Geometry& geometry = config.geometry;
  // Every row of the block takes shared memory.
  if (stages.rotation.is_shared()) return kSmallBlock;
  if (geometry.interleaved != 0) return std::clamp(4 * geometry.tiles * kWarp, kMediumBlock, kLargeBlock);
  if (geometry.parts > 1 || geometry.chunks > 4) return pass.sm_margin > 0 ? kLargeBlock : kMediumBlock;
  if (stages.task != Task::backward || stages.norm == NormKind::none) return kLargeBlock;
  if (pass.arguments.rows <= kFewRows) return kSmallBlock;
  const int most = geometry.chunks > 2 || !is_plain(stages) ? kRoomyBlock : kLargeBlock;
  if (streams_misaligned(config) || pass.sm_margin > 0) return most;
  const int rows = kMostBytesInFlight / std::max(stages.width * streamed_bytes(stages), 1);
  return std::clamp(rows * geometry.row_threads(), kMediumBlock, most);
}

}  // namespace

void keep_resident(RowConfig& config, const RowPass& pass) {
  const Stages& stages = config.stages;
  Geometry& geometry = config.geometry;
  const bool backward = stages.task == Task::backward;
  const int unit = geometry.whole_rows != 0 ? geometry.tiles * kWarp : kWarp;
  geometry.threads = std::max(looping_threads(config, pass) / unit, 1) * unit;
  geometry.persistent = 1;
  geometry.lag = geometry.parts > 1 ? 2 : 0;
  // A LayerNorm's masks would spill from 168 registers. Shifting a row twice costs more than that.
  const bool masks = stages.norm == NormKind::layer && geometry.chunks == 4 && geometry.overhangs(stages.width) &&
                     !streams_misaligned(config);
  geometry.rereads =
      static_cast<int>(backward && geometry.chunks > 2 && geometry.threads > (masks ? kMediumBlock : kRoomyBlock));

  // Eight chunks of floats, and of a residual, would spill from half the registers.
  const bool bulky = geometry.chunks > 4 && streamed_bytes(stages) >= 8;
  const bool alone = pass.sm_margin > 0 || bulky || (backward && geometry.parts == 1 && geometry.chunks > 2);
  // RMSNorm by itself needs only 80 registers.
  const bool lean = geometry.parts > 1 && geometry.interleaved == 0 && stages.norm == NormKind::rms &&
                    is_lean(stages) && !stages.has(kBias) && stages.rotation.block == 0 && !stages.has(kCodes);
  geometry.resident = alone ? 1 : std::max((lean ? 3 * kMediumBlock : kLargeBlock) / geometry.threads, 1);
}

}  // namespace preamp::plan
