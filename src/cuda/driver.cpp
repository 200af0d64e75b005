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
  int number = 0;
  error_string(status, &text);
  version(&number);
  fail<DeviceError>(function, " failed with error ", status, ", ", text != nullptr ? text : "unknown",
                    " (the driver supports CUDA ", number / 1000, ".", number % 1000 / 10, ")");
}

ContextScope::ContextScope(Handle context) {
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
