#include "src/plan/measuring.h"

#include "kernels/shared_layout.h"
#include "src/plan/stages.h"

namespace preamp::plan {
namespace {

/// The two largest magnitudes come first, and then the moments.
constexpr i64 kAmaxBytes = 256;

/// The same stages, with no output.
RowPass measuring_pass(RowPass pass) {
  Stages& stages = pass.stages;
  stages.task = Task::measure;
  stages.folds_amax = static_cast<int>(stages.scale_source == ScaleSource::measured);
  stages.quantizer = {};
  stages.scale_source = ScaleSource::none;
  stages.given_scale = DType::none;
  stages.stochastic = 0;
  for (const Slot slot : {kCodes, kResult, kSum, kMean, kInverseRms}) stages.type[slot] = DType::none;
  pass.cleared = {};
  return pass;
}

RowPass along_rows(RowPass pass) {
  pass.stages.saves_moments = static_cast<int>(pass.stages.tiled != 0 && pass.stages.norm != NormKind::none);
  pass.stages.tiled = 0;
  return pass;
}

RowPass without_columns(RowPass pass) {
  pass.stages.copies_columns = 0;
  pass.stages.column_rotation = {};
  return pass;
}

/// Whether a block can keep a band of whole rows, so that the pass of a norm's moments also measures the columns.
bool holds_bands(const Call& call, const Stages& stages) {
  return stages.column_rotation.block == kBandRows && stages.width >= 64 && item_bytes(stages.result) == 2 &&
         streamed_bytes(stages) <= 4 && transposed_bytes(stages) <= call.shared_bytes - 2048;
}

}  // namespace

bool is_tiled(const Call& call) {
  const Stages& stages = call.pass.stages;
  return call.is_fast_on_gpu() && stages.task == Task::transform &&
         (stages.copies_columns != 0 || stages.quantizer.square != 0);
}

i64 tile_bytes(const Call& call, i64 rows) {
  const Stages& stages = call.pass.stages;
  if (!is_tiled(call)) return 0;
  if (stages.norm != NormKind::none) return kAmaxBytes + round_up(rows * kMomentBytes, kAmaxBytes);
  return measures_columns(stages) ? kAmaxBytes : 0;
}

void visit_measuring_passes(Call& call, int* amax, u8* tile_memory, const std::function<void(RowPass&)>& visit) {
  const Stages& stages = call.pass.stages;
  RowArguments& arguments = call.pass.arguments;
  const bool of_rows = stages.scale_source == ScaleSource::measured;
  const bool of_columns = measures_columns(stages);
  const bool of_moments = stages.tiled != 0 && stages.norm != NormKind::none;
  if (!of_rows && !of_columns && !of_moments) return;
  if (of_columns) {
    amax = reinterpret_cast<int*>(tile_memory);
    arguments.columns.amax = amax + 1;
  }
  if (of_moments) arguments.moments = tile_memory + kAmaxBytes;
  if (of_rows) arguments.scale_in = reinterpret_cast<const u8*>(amax);

  RowPass pass = measuring_pass(call.pass);
  pass.arguments.amax = amax;
  if (of_rows || of_columns) pass.cleared = {amax, (of_columns ? 2 : 1) * i64{sizeof(int)}};
  if (!of_columns) {
    pass = without_columns(along_rows(pass));
  } else if (of_moments && holds_bands(call, along_rows(pass).stages)) {
    pass = along_rows(pass);
  } else if (of_moments) {
    RowPass moments = without_columns(along_rows(pass));
    moments.stages.folds_amax = 0;
    visit(moments);
    pass.cleared = {};
  }
  visit(pass);
}

std::span<int> measured_by(const RowPass& pass) {
  if (pass.stages.task != Task::measure) return {};
  return {pass.arguments.amax, static_cast<std::size_t>(measures_columns(pass.stages) ? 2 : pass.stages.folds_amax)};
}

}  // namespace preamp::plan
