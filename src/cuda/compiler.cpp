#include "src/cuda/compiler.h"

#include <array>
#include <bit>
#include <filesystem>
#include <memory>

#include "src/cuda/library.h"
#include "src/cuda/sources.h"

namespace preamp::cuda {
namespace {

using Program = void*;
using Strings = const char* const*;

/// A copy that the process already uses comes first: the framework chose it to suit the driver.
void* open_nvrtc() {
  for (const int mode : {RTLD_NOW | RTLD_NOLOAD, RTLD_NOW}) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      if (void* library = dlopen(name, mode)) return library;
    }
  }
  fail<DeviceError>("NVRTC 12 or 13 could not be loaded (install nvidia-cuda-nvrtc or the CUDA toolkit): ", dlerror());
}

struct Nvrtc {
  static const Nvrtc& get() {
    static const Nvrtc loaded;
    return loaded;
  }

  Nvrtc() { version(&major, &minor); }

  /// NVRTC opens its builtins by bare name, which fails if their folder is not on the loader's path.
  void preload_builtins() const {
    Dl_info info{};
    dladdr(version.address(), &info);
    const auto path =
        std::filesystem::path(info.dli_fname).replace_filename("libnvrtc-builtins.so." + compiler_version());
    dlopen(path.c_str(), RTLD_NOW);
  }

  void* library = open_nvrtc();
  Symbol<int*, int*> version{library, "nvrtcVersion"};
  Symbol<Program*, const char*, const char*, int, Strings, Strings> create{library, "nvrtcCreateProgram"};
  Symbol<Program*> destroy{library, "nvrtcDestroyProgram"};
  Symbol<Program, int, Strings> compile{library, "nvrtcCompileProgram"};
  Symbol<Program, std::size_t*> log_size{library, "nvrtcGetProgramLogSize"};
  Symbol<Program, char*> log{library, "nvrtcGetProgramLog"};
  Symbol<Program, std::size_t*> cubin_size{library, "nvrtcGetCUBINSize"};
  Symbol<Program, char*> cubin{library, "nvrtcGetCUBIN"};
  int major = 0;
  int minor = 0;
};

const char* source_of(KernelKind kind) {
  if (kind == KernelKind::reference) return "#include \"kernels/reference/kernel.cu\"\n";
  const bool of_rows = kind == KernelKind::rows || kind == KernelKind::column_sums;
  return of_rows ? "#include \"kernels/row_kernel.cu\"\n" : "#include \"kernels/scale_kernel.cu\"\n";
}

std::string fetch(Program program, const Symbol<Program, std::size_t*>& get_size, const Symbol<Program, char*>& get) {
  std::size_t size = 0;
  get_size(program, &size);
  std::string bytes(size, '\0');
  if (size != 0) get(program, bytes.data());
  return bytes;
}

}  // namespace

Compilation::Compilation(const RowConfig& config, int architecture) : source_(source_of(config.kind)) {
  std::string words = "-DPREAMP_CONFIG=";
  for (const int word : std::bit_cast<std::array<int, sizeof(config) / sizeof(int)>>(config)) {
    words += std::to_string(word) + ",";
  }
  // FP4 conversions exist only in the targets that end in "a". Without contraction, rounding is as the source says.
  options_ = {"-arch=sm_" + std::to_string(architecture) + (architecture >= 100 ? "a" : ""), "-std=c++20",
              "--fmad=false", "--ptxas-options=-v", words};
  // NVRTC's own cache, from 12.9 on, opens the driver and hides the log.
  if (std::pair(Nvrtc::get().major, Nvrtc::get().minor) >= std::pair(12, 9)) options_.emplace_back("--no-cache");
}

std::string Compilation::identity() const {
  std::string text = std::string(source_digest()) + " nvrtc " + compiler_version();
  for (const std::string& option : options_) text += " " + option;
  return text;
}

Compiled Compilation::run() const {
  const Nvrtc& nvrtc = Nvrtc::get();
  nvrtc.preload_builtins();
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const SourceFile& file : source_files()) {
    names.push_back(file.name);
    texts.push_back(file.text);
  }
  std::vector<const char*> options;
  options.reserve(options_.size());
  for (const std::string& option : options_) options.push_back(option.c_str());

  Program program = nullptr;
  int status = nvrtc.create(&program, source_, "preamp.cu", static_cast<int>(names.size()), texts.data(), names.data());
  const auto destroy = [&](Program* created) { nvrtc.destroy(created); };
  const std::unique_ptr<Program, decltype(destroy)> owner(&program, destroy);
  if (status == 0) status = nvrtc.compile(program, static_cast<int>(options.size()), options.data());
  const std::string log = fetch(program, nvrtc.log_size, nvrtc.log).c_str();  // NOLINT(*-string-cstr): drops the NUL
  if (status != 0) fail<DeviceError>("NVRTC failed with error ", status, " on ", identity(), "\n", log);
  return {fetch(program, nvrtc.cubin_size, nvrtc.cubin), log};
}

}  // namespace preamp::cuda

std::string preamp::compiler_version() {
  const cuda::Nvrtc& nvrtc = cuda::Nvrtc::get();
  return std::to_string(nvrtc.major) + "." + std::to_string(nvrtc.minor);
}
