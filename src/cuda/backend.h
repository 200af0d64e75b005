#pragma once

#include "kernels/row_pass.h"
#include "kernels/scale_jobs.h"
#include "preamp/preamp.h"

namespace preamp::cuda {

/// The most shared memory that one block may have.
int shared_bytes(int device);

/// Enqueues the pass on the caller's stream, having filled in the arguments that depend on the GPU.
void run(RowPass& pass, int device, const Launch& launch);

void run(const SwizzleList<>& list, bool to_swizzled, int device, const Launch& launch);
/// First clears this many bytes of the new scales.
void run(const ConversionJob& job, i64 cleared, int device, const Launch& launch);
void run(const HistoryJob& job, int device, const Launch& launch);
void run(const AdvanceJob& job, int device, const Launch& launch);

}  // namespace preamp::cuda
