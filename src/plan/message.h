// Builds the text of errors.
#pragma once

#include <sstream>
#include <string>

#include "preamp/errors.h"
#include "preamp/recipe.h"
#include "preamp/tensor.h"

namespace preamp {

std::ostream& operator<<(std::ostream& stream, const Dims& dims);
std::ostream& operator<<(std::ostream& stream, Device device);

template <class Enum>
  requires std::is_enum_v<Enum>
std::ostream& operator<<(std::ostream& stream, Enum value) {
  return stream << name_of(value);
}

template <class Error = ValueError, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw Error(text.str());
}

}  // namespace preamp
