// Functions whose other arguments are fixed, for XLA, which passes only a name and the arrays that are present.
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "bindings/options.h"

namespace preamp::bindings {
namespace {

struct Bound {
  ffi::Function function;
  ffi::Array<ffi::Any> fixed;  // every argument, with None for an array
  ffi::Array<int> places;      // among them, of each array that XLA passes
};

struct Registry {
  std::shared_mutex mutex;
  std::unordered_map<std::string, Bound> by_name;

  /// Never freed: XLA's threads may outlive static objects.
  static Registry& get() {
    static Registry& registry = *new Registry;
    return registry;
  }
};

void bind(const std::string& name, const ffi::Function& function, const ffi::Array<ffi::Any>& fixed,
          const ffi::Array<int>& places) {
  const std::scoped_lock lock(Registry::get().mutex);
  Registry::get().by_name.try_emplace(name, function, fixed, places);
}

ffi::Any call_bound(Arguments arrays) {
  const Bound& bound = [name = arrays.next().cast<std::string>()]() -> const Bound& {
    const std::shared_lock lock(Registry::get().mutex);
    const auto found = Registry::get().by_name.find(name);
    if (found == Registry::get().by_name.end())
      throw ValueError("a JAX program must be traced in the process that runs it");
    return found->second;
  }();
  const ffi::ArrayObj& fixed = *bound.fixed.GetArrayObj();
  std::vector<ffi::AnyView> arguments(fixed.begin(), fixed.end());
  for (const int place : bound.places) arguments[place] = arrays.next();
  ffi::Any result;
  bound.function.CallPacked(arguments.data(), static_cast<int>(arguments.size()), &result);
  return result;
}

ffi::Function bound_caller() { return packed(call_bound); }

}  // namespace
}  // namespace preamp::bindings

TVM_FFI_DLL_EXPORT_TYPED_FUNC(bind, preamp::bindings::bind)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(bound_caller, preamp::bindings::bound_caller)
