// The calls of cuDNN's graph interface that preamp makes, declared from the binary interface of version 9.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "src/cuda/driver.h"

namespace preamp::cudnn {

using cuda::Handle;
using cuda::Symbol;

struct Library {
  /// Loads it at the first call. Throws DeviceError if it is missing, or of a version that preamp cannot use.
  static const Library& get();

  template <class... Parameters, class... Arguments>
  void call(const Symbol<Parameters...>& symbol, Arguments... arguments) const {
    if (const int status = symbol(arguments...); status != 0)
      fail<DeviceError>(symbol.name(), " of cuDNN ", version, " failed with error ", status, ": ", last_error());
  }
  [[nodiscard]] std::string last_error() const;

  void* library;
  std::string version;
  Symbol<Handle*> create_handle{library, "cudnnCreate"};
  Symbol<Handle, Handle> set_stream{library, "cudnnSetStream"};
  Symbol<char*, std::size_t> error_text{library, "cudnnGetLastErrorString"};
  Symbol<int, Handle*> create{library, "cudnnBackendCreateDescriptor"};
  Symbol<Handle> destroy{library, "cudnnBackendDestroyDescriptor"};
  Symbol<Handle, int, int, std::int64_t, const void*> set{library, "cudnnBackendSetAttribute"};
  Symbol<Handle, int, int, std::int64_t, std::int64_t*, void*> read{library, "cudnnBackendGetAttribute"};
  Symbol<Handle> finalize{library, "cudnnBackendFinalize"};
  Symbol<Handle, Handle, Handle> execute{library, "cudnnBackendExecute"};
};

enum class Kind : int {
  pointwise = 0,
  engine_config = 3,
  heuristics = 4,
  execution_plan = 5,
  pointwise_operation = 13,
  operation_graph = 15,
  variant_pack = 16,
  tensor = 17,
  norm_forward = 29,
  norm_backward = 30,
};

enum class ValueType : int {
  handle = 0,
  data_type = 1,
  boolean = 2,
  int64 = 3,
  pointer = 6,
  heuristics_mode = 8,
  pointwise_mode = 14,
  descriptor = 15,
  norm_mode = 27,
  norm_phase = 28,
};

struct Attribute {
  int name;
  ValueType type = ValueType::descriptor;
};

/// Shares one of cuDNN's descriptors.
class Descriptor {
 public:
  explicit Descriptor(Kind kind);

  [[nodiscard]] Handle handle() const { return owned_.get(); }

  template <class Value>
  Descriptor& set_all(Attribute attribute, std::span<const Value> values) {
    const Library& library = Library::get();
    library.call(library.set, handle(), attribute.name, static_cast<int>(attribute.type), std::ssize(values),
                 static_cast<const void*>(values.data()));
    return *this;
  }
  template <class Value>
  Descriptor& set(Attribute attribute, const Value& value) {
    return set_all(attribute, std::span(&value, 1));
  }
  Descriptor& set(Attribute attribute, const Descriptor& other) { return set(attribute, other.handle()); }

  /// Returns how many values there are, of which it has read as many as fit.
  template <class Value>
  [[nodiscard]] std::int64_t read(Attribute attribute, std::span<Value> values) const {
    const Library& library = Library::get();
    std::int64_t count = 0;
    library.call(library.read, handle(), attribute.name, static_cast<int>(attribute.type), std::ssize(values), &count,
                 static_cast<void*>(values.data()));
    return count;
  }

  Descriptor& finalize();
  /// Whether cuDNN accepts what was set.
  [[nodiscard]] bool try_to_finalize() const { return Library::get().finalize(handle()) == 0; }

 private:
  std::shared_ptr<void> owned_;
};

}  // namespace preamp::cudnn
