#include "src/cuda/device.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "src/cuda/disk_cache.h"
#include "src/cuda/driver.h"

namespace preamp {
namespace {

struct Architecture {
  std::string_view name;
  int number;
  int shared_kibibytes;
};

constexpr Architecture kArchitectures[] = {{"Ampere", 80, 163},     {"Ampere", 86, 99},      {"Ampere", 87, 163},
                                           {"Ada", 89, 99},         {"Hopper", 90, 227},     {"Blackwell", 100, 227},
                                           {"Blackwell", 103, 227}, {"Blackwell", 110, 227}, {"Blackwell", 120, 99},
                                           {"Blackwell", 121, 99}};

const Architecture* find_architecture(int number) {
  const auto* const found = std::ranges::find(kArchitectures, number, &Architecture::number);
  return found == std::end(kArchitectures) ? nullptr : found;
}

}  // namespace

int device_count() {
  const cuda::Driver& driver = cuda::Driver::get();
  int count = 0;
  driver.call(driver.device_count, &count);
  return count;
}

DeviceInfo device_info(int index) {
  enum Attribute : int {
    kMultiprocessors = 16,
    kMemoryKilohertz = 36,
    kMemoryBits = 37,
    kL2Bytes = 38,
    kMajor = 75,
    kMinor = 76,
    kSharedBytes = 97
  };
  if (index < 0 || index >= device_count()) fail("device must be one of ", device_count(), " GPUs, got cuda:", index);
  const cuda::Driver& driver = cuda::Driver::get();
  int device = 0;
  driver.call(driver.device, &device, index);
  const auto read = [&](Attribute attribute) {
    int value = 0;
    driver.call(driver.attribute, &value, attribute, device);
    return value;
  };
  char name[256] = {};
  std::size_t memory_bytes = 0;
  driver.call(driver.device_name, name, int{sizeof(name)}, device);
  driver.call(driver.device_memory, &memory_bytes, device);
  return {name,
          read(kMajor) * 10 + read(kMinor),
          read(kMultiprocessors),
          read(kSharedBytes),
          read(kL2Bytes),
          static_cast<std::int64_t>(memory_bytes),
          2e3 * read(kMemoryKilohertz) * read(kMemoryBits) / 8};
}

std::string driver_version() { return cuda::Driver::get().supported_version(); }

std::string_view architecture_name(int architecture) {
  const Architecture* const known = find_architecture(architecture);
  return known == nullptr ? "unknown" : known->name;
}

// The index of an offline GPU is minus twice its architecture, less one if it has fast memory.
std::vector<Device> offline_gpus(int architecture) {
  if (find_architecture(architecture) == nullptr) {
    std::string choices;
    for (const Architecture& known : kArchitectures)
      choices.append(choices.empty() ? "sm_" : ", sm_").append(std::to_string(known.number));
    fail("architecture must be one of ", choices, "; got sm_", architecture);
  }
  return {{DeviceKind::cuda, -2 * architecture}, {DeviceKind::cuda, -2 * architecture - 1}};
}

DeviceInfo cuda::describe(int index) {
  const Architecture* const offline = find_architecture(-(index / 2));
  if (offline == nullptr) return device_info(index);
  // No kernel is specialised on the number of multiprocessors.
  return {.architecture = offline->number,
          .multiprocessors = 1024,
          .shared_bytes = offline->shared_kibibytes << 10,
          .memory_bytes_per_second = index % 2 == 0 ? 0 : std::numeric_limits<double>::infinity()};
}

std::string cache_directory() { return cuda::DiskCache::from_environment().directory(); }

bool compiling_is_forbidden() {
  const char* const value = std::getenv("PREAMP_NO_COMPILE");
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

}  // namespace preamp
