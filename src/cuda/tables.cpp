#include "src/cuda/tables.h"

namespace preamp::cuda {
namespace {

struct Copy {
  explicit Copy(Handle owner) : context(owner) {}
  Copy(const Copy&) = delete;
  Copy& operator=(const Copy&) = delete;

  /// Freeing waits for the kernels in flight. At exit the driver may be gone, and then there is nothing to free.
  ~Copy() {
    if (address == nullptr || captured || driver.push_context(context) != 0) return;
    const OutsideCapture outside;
    driver.free(address);
    driver.pop_context(&context);
  }

  void fill(const std::vector<u32>& words) {
    constexpr unsigned kNonBlocking = 1;
    const OutsideCapture outside;
    driver.call(driver.allocate, &address, words.size() * sizeof(u32));
    Handle stream = nullptr;
    driver.call(driver.create_stream, &stream, kNonBlocking);
    const std::shared_ptr<void> owner(stream, [this](Handle created) { driver.destroy_stream(created); });
    driver.call(driver.copy_to_device, address, words.data(), words.size() * sizeof(u32), stream);
    driver.call(driver.synchronize_stream, stream);
  }

  const Driver& driver = Driver::get();
  Handle context;
  void* address = nullptr;
  bool captured = false;
};

}  // namespace

const u8* copy_on(const Gpu& gpu, int device, const rotation::Table& table) {
  const std::scoped_lock lock(table.mutex);
  std::shared_ptr<void>& kept = table.copies[device];
  if (kept == nullptr) {
    const auto copy = std::make_shared<Copy>(gpu.context());
    copy->fill(table.words);
    kept = copy;
  }
  return static_cast<const u8*>(static_cast<const Copy*>(kept.get())->address);
}

void keep_if_captured(int device, const rotation::Table& table, Handle stream) {
  const Driver& driver = Driver::get();
  int status = 0;
  driver.call(driver.capture_status, stream, &status);
  if (status == 0) return;
  const std::scoped_lock lock(table.mutex);
  static_cast<Copy*>(table.copies.at(device).get())->captured = true;
}

}  // namespace preamp::cuda
