// Functions of a shared library that is opened at run time, so that preamp builds and imports without CUDA.
#pragma once

#include <dlfcn.h>

#include "src/plan/message.h"

namespace preamp::cuda {

/// A function that returns a status, where 0 is success.
template <class... Arguments>
class Symbol {
 public:
  Symbol(void* library, const char* name)
      : name_(name), function_(reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))) {
    if (function_ == nullptr)
      fail<DeviceError>("the installed CUDA is too old: it lacks ", name, "; preamp needs 12.0");
  }

  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] void* address() const { return reinterpret_cast<void*>(function_); }
  int operator()(Arguments... arguments) const { return function_(arguments...); }

 private:
  const char* name_;
  int (*function_)(Arguments...);
};

}  // namespace preamp::cuda
