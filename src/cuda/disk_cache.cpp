#include "src/cuda/disk_cache.h"

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

namespace preamp::cuda {
namespace {

/// 64-bit FNV-1a. Unlike std::hash it is the same in every build, so a cache can be shipped.
std::string checksum(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return std::to_string(hash);
}

std::filesystem::path from_variable(const char* name, const char* below) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? std::filesystem::path() : std::filesystem::path(value) / below;
}

}  // namespace

DiskCache DiskCache::from_environment() {
  for (const auto& path : {from_variable("PREAMP_CACHE_DIR", ""), from_variable("XDG_CACHE_HOME", "preamp")}) {
    if (!path.empty()) return DiskCache(path);
  }
  return DiskCache(from_variable("HOME", ".cache/preamp"));
}

std::filesystem::path DiskCache::path_of(std::string_view identity) const {
  return directory_ / (checksum(identity) + ".kernel");
}

// An entry is the identity, a newline, the cubin's checksum, a newline, and the cubin.
std::optional<std::string> DiskCache::load(std::string_view identity) const {
  if (directory_.empty()) return std::nullopt;
  std::ifstream file(path_of(identity), std::ios::binary);
  std::string stored_identity;
  std::string stored_checksum;
  if (!std::getline(file, stored_identity) || !std::getline(file, stored_checksum)) return std::nullopt;
  std::ostringstream cubin;
  cubin << file.rdbuf();
  if (stored_identity != identity || stored_checksum != checksum(cubin.view())) return std::nullopt;
  return std::move(cubin).str();
}

bool DiskCache::store(std::string_view identity, std::string_view cubin) const {
  if (directory_.empty()) return false;
  std::error_code error;
  std::filesystem::create_directories(directory_, error);
  const std::filesystem::path path = path_of(identity);
  std::random_device random;
  std::filesystem::path draft = path;
  draft.replace_extension(std::to_string(std::uniform_int_distribution<std::uint64_t>()(random)) + ".draft");

  std::ofstream file(draft, std::ios::binary);
  file << identity << '\n' << checksum(cubin) << '\n' << cubin;
  file.close();
  if (file) std::filesystem::rename(draft, path, error);
  const bool stored = file && !error;
  std::filesystem::remove(draft, error);
  return stored;
}

}  // namespace preamp::cuda
