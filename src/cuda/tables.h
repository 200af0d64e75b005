// Copies of a rotation's tables in a GPU's memory.
#pragma once

#include "src/cuda/gpu.h"
#include "src/rotation/tables.h"

namespace preamp::cuda {

/// Makes the copy at its first use, which a graph capture allows. It lasts as long as the table. The context must be
/// current.
const u8* copy_on(const Gpu& gpu, int device, const rotation::Table& table);

/// Keeps that copy for good if a graph is recording the stream, since a graph may outlive the table.
void keep_if_captured(int device, const rotation::Table& table, Handle stream);

}  // namespace preamp::cuda
