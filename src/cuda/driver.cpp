#include "src/cuda/driver.h"

namespace preamp::cuda {

const Driver& Driver::get() {
  static const Driver loaded = [] {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) fail<DeviceError>("the NVIDIA driver could not be loaded: ", dlerror());
    const Driver driver{library};
    driver.call(driver.init, 0U);
    return driver;
  }();
  return loaded;
}

void Driver::report(const char* function, int status) const {
  const char* text = nullptr;
  error_string(status, &text);
  fail<DeviceError>(function, " failed with error ", status, ", ", text != nullptr ? text : "unknown",
                    " (the driver supports CUDA ", supported_version(), ")");
}

std::string Driver::supported_version() const {
  int number = 0;
  version(&number);
  return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10);
}

ContextScope::ContextScope(Handle context) {
  if (context == nullptr) return;
  const Driver& driver = Driver::get();
  Handle current = nullptr;
  driver.call(driver.current_context, &current);
  if (current == context) return;
  driver.call(driver.push_context, context);
  pushed_ = true;
}

ContextScope::~ContextScope() {
  Handle popped = nullptr;
  if (pushed_) Driver::get().pop_context(&popped);
}

}  // namespace preamp::cuda
