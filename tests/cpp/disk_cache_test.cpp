#include "src/cuda/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

namespace preamp::cuda {
namespace {

namespace fs = std::filesystem;

class DiskCacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }
  [[nodiscard]] fs::path only_entry() const { return fs::directory_iterator(folder_)->path(); }

  const fs::path folder_ = fs::path(testing::TempDir()) / ("preamp-" + std::to_string(getpid()));
  const DiskCache cache_{folder_};
  const std::string cubin_ = std::string("line\n\0", 6) + std::string(1 << 20, 'k');
};

TEST_F(DiskCacheTest, ReturnsWhatWasStoredUnderThatIdentity) {
  EXPECT_EQ(cache_.load("a"), std::nullopt);
  EXPECT_FALSE(fs::exists(folder_));
  ASSERT_TRUE(cache_.store("a", cubin_));
  EXPECT_TRUE(cache_.load("a") == cubin_);
  EXPECT_EQ(cache_.load("b"), std::nullopt);
}

TEST_F(DiskCacheTest, ADamagedEntryIsAMissUntilStoredAgain) {
  for (const std::uintmax_t size : {0, 1, 10, 1 << 20}) {
    ASSERT_TRUE(cache_.store("a", cubin_));
    ASSERT_TRUE(cache_.load("a") == cubin_);
    fs::resize_file(only_entry(), size);
    EXPECT_EQ(cache_.load("a"), std::nullopt);
  }
  ASSERT_TRUE(cache_.store("a", cubin_));
  std::fstream(only_entry(), std::ios::in | std::ios::out).seekp(5000).put('x');
  EXPECT_EQ(cache_.load("a"), std::nullopt);
}

TEST_F(DiskCacheTest, AnUnusableFolderKeepsNothing) {
  ASSERT_TRUE(cache_.store("a", cubin_));
  for (const DiskCache& unusable : {DiskCache(only_entry() / "below a file"), DiskCache({})}) {
    EXPECT_FALSE(unusable.store("b", cubin_));
    EXPECT_EQ(unusable.load("b"), std::nullopt);
  }
}

TEST_F(DiskCacheTest, SixteenRacingWritersAreKilledAndLeaveAWholeEntry) {
  std::vector<pid_t> writers;
  for (int i = 0; i < 16; ++i) {
    const pid_t writer = fork();
    ASSERT_GE(writer, 0);
    if (writer == 0) {
      for (int round = 0; round < 1000; ++round) EXPECT_TRUE(cache_.store("a", cubin_));
      _exit(0);
    }
    writers.push_back(writer);
  }
  for (int wait = 0; wait < 1000 && !cache_.load("a"); ++wait)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  for (const pid_t writer : writers) {
    kill(writer, SIGKILL);
    waitpid(writer, nullptr, 0);
    EXPECT_TRUE(cache_.load("a") == cubin_);
  }
}

}  // namespace
}  // namespace preamp::cuda
