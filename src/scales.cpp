// The public calls on scales alone.
#include "preamp/scales.h"

#include "src/cpu/scales.h"
#include "src/cuda/backend.h"
#include "src/plan/scale_jobs.h"

namespace preamp {
namespace {

void run_swizzle(ScaleMatrices plain, std::span<const TensorView> swizzled, bool to_swizzled, const Launch& launch) {
  plan::for_each_swizzle_list(plain, swizzled, to_swizzled, [&](const SwizzleList<>& list) {
    const Device device = plain[0].device;
    device.kind == DeviceKind::cpu ? cpu::run(list, to_swizzled) : cuda::run(list, to_swizzled, device.index, launch);
  });
}

}  // namespace

void swizzle_scales(ScaleMatrices plain, const TensorView& swizzled, const Launch& launch) {
  run_swizzle(plain, {&swizzled, 1}, true, launch);
}

void unswizzle_scales(std::span<const TensorView> swizzled, ScaleMatrices plain, const Launch& launch) {
  run_swizzle(plain, swizzled, false, launch);
}

void convert_scales(const Format& from, const QuantizedView& quantized, const Format& to, const TensorView& scales,
                    const Launch& launch) {
  const ConversionJob job = plan::check_conversion(from, quantized, to, scales);
  const auto goes = [&](ScaleLayout source, ScaleLayout target) {
    return job.from.quantizer.layout == source && job.to.quantizer.layout == target && job.from.is_bytes() &&
           job.groups == 0;
  };
  if (goes(ScaleLayout::linear, ScaleLayout::swizzled_128x4))
    return swizzle_scales({&quantized.scales, 1}, scales, launch);
  if (goes(ScaleLayout::swizzled_128x4, ScaleLayout::linear))
    return unswizzle_scales({&quantized.scales, 1}, {&scales, 1}, launch);
  const i64 cleared = job.groups != 0 ? scales.bytes() : 0;
  scales.device.kind == DeviceKind::cpu ? cpu::run(job, cleared) : cuda::run(job, cleared, scales.device.index, launch);
}

void update_scales(const ScaleUpdate& update, const TensorView& history, const TensorView& scales,
                   const Launch& launch) {
  const HistoryJob job = plan::check_history(update, history, scales);
  history.device.kind == DeviceKind::cpu ? cpu::run(job) : cuda::run(job, history.device.index, launch);
}

}  // namespace preamp
