// The jobs on scales alone.
#pragma once

#include "kernels/scale_jobs.h"

namespace preamp::cpu {

void run(const SwizzleList<>& list, bool to_swizzled);
/// First clears this many bytes of the new scales.
void run(const ConversionJob& job, i64 cleared);
void run(const HistoryJob& job);

}  // namespace preamp::cpu
