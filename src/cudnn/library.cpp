#include "src/cudnn/library.h"

#include "preamp/device.h"

namespace preamp::cudnn {

const Library& Library::get() {
  static const Library loaded = [] {
    constexpr int kOldest = 90500;
    void* library = dlopen("libcudnn.so.9", RTLD_NOW);
    if (library == nullptr) fail<DeviceError>("cuDNN 9 could not be loaded (install nvidia-cudnn-cu13): ", dlerror());
    const int number = Symbol<>(library, "cudnnGetVersion")();
    std::ostringstream version;
    version << number / 10000 << '.' << number / 100 % 100 << '.' << number % 100;
    if (number < kOldest || number / 10000 != kOldest / 10000)
      fail<DeviceError>("cuDNN must be version 9.5 or a later 9, got ", version.str());
    return Library{library, version.str()};
  }();
  return loaded;
}

std::string Library::last_error() const {
  char text[1024] = {};
  error_text(text, sizeof(text) - 1);
  return text;
}

Descriptor::Descriptor(Kind kind) {
  const Library& library = Library::get();
  Handle created = nullptr;
  library.call(library.create, static_cast<int>(kind), &created);
  owned_.reset(created, library.destroy);
}

Descriptor& Descriptor::finalize() {
  Library::get().call(Library::get().finalize, handle());
  return *this;
}

}  // namespace preamp::cudnn

std::string preamp::cudnn_version() { return cudnn::Library::get().version; }
