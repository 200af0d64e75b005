// The device code, embedded when preamp is built.
#pragma once

#include <span>

namespace preamp::cuda {

struct SourceFile {
  const char* name;  // as #include spells it
  const char* text;
};

std::span<const SourceFile> source_files();

/// The SHA-256 of all of them.
const char* source_digest();

}  // namespace preamp::cuda
