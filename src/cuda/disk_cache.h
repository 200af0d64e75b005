// Cubins on disk. It takes no lock: an entry appears whole, by renaming, and one that is damaged is a miss.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace preamp::cuda {

class DiskCache {
 public:
  /// With an empty path nothing is kept.
  explicit DiskCache(std::filesystem::path directory) : directory_(std::move(directory)) {}

  /// In PREAMP_CACHE_DIR, else in the XDG cache.
  static DiskCache from_environment();

  [[nodiscard]] const std::filesystem::path& directory() const { return directory_; }

  [[nodiscard]] std::optional<std::string> load(std::string_view identity) const;

  /// Gives up on a read-only or full disk, which costs only a compilation in the next process, and returns false.
  [[nodiscard]] bool store(std::string_view identity, std::string_view cubin) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(std::string_view identity) const;

  std::filesystem::path directory_;
};

}  // namespace preamp::cuda
