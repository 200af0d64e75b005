// What preamp throws. A call that throws ValueError or TypeError has written nothing.
#pragma once

#include <stdexcept>

namespace preamp {

/// An argument has the wrong shape, value, device or address.
struct ValueError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// An argument has the wrong dtype.
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// The CUDA driver or compiler is missing, or refused.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace preamp
