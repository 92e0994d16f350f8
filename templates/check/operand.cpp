#include "templates/check/operand.hpp"

#include <algorithm>
#include <cstring>

namespace attnjit::harness {
namespace {

constexpr size_t kPageBytes = size_t{1} << 17;
constexpr size_t kCopyBytes = size_t{1} << 25;

// Repeated, each of these is a NaN in bf16, fp16 and fp32. They differ, so that a NaN which a
// kernel carries from one place to another does not pass for untouched memory.
constexpr uint16_t kInputPoison = 0x7fd3, kOutputPoison = 0xffc5, kCanary = 0x7fe9;

std::vector<std::byte> repeat(uint16_t word, size_t bytes) {
  std::vector<std::byte> result(bytes);
  for (size_t i = 0; i < bytes; ++i) result[i] = static_cast<std::byte>(word >> (i % 2 * 8));
  return result;
}

template <typename Word>
int64_t count_other(std::span<const std::byte> bytes, Word wanted) {
  int64_t count = 0;
  for (size_t i = 0; i < bytes.size() / sizeof(Word); ++i) {
    Word word;
    std::memcpy(&word, bytes.data() + i * sizeof word, sizeof word);
    count += word != wanted;
  }
  return count;
}

}  // namespace

Allocation::Allocation(Executor& executor, size_t bytes, size_t guard)
    : executor_(executor),
      bytes_(bytes),
      guard_(guard),
      data_(executor.allocate(std::max<size_t>(bytes + 2 * guard, 1)) + guard) {
  if (guard == 0) return;
  const std::vector<std::byte> canaries = repeat(kCanary, guard);
  executor.upload(data_ - guard, canaries.data(), guard);
  executor.upload(data_ + bytes, canaries.data(), guard);
}

void Allocation::fill(std::span<const std::byte> pattern) {
  std::vector<std::byte> chunk(pattern.begin(), pattern.end());
  while (chunk.size() < std::min(bytes_, kCopyBytes)) {
    chunk.resize(chunk.size() * 2);
    std::memcpy(chunk.data() + chunk.size() / 2, chunk.data(), chunk.size() / 2);
  }
  for (size_t done = 0; done < bytes_; done += chunk.size()) {
    executor_.upload(data_ + done, chunk.data(), std::min(chunk.size(), bytes_ - done));
  }
}

bool Allocation::guards_intact() const {
  if (guard_ == 0) return true;
  std::vector<std::byte> found(2 * guard_);
  executor_.download(found.data(), data_ - guard_, guard_);
  executor_.download(found.data() + guard_, data_ + bytes_, guard_);
  return count_other(found, kCanary) == 0;
}

Operand::Operand(Executor& executor, const Placement& placement, size_t guard)
    : executor_(executor),
      placement_(placement),
      element_bytes_(size_of(placement.dtype)),
      allocation_(executor, placement.extent * element_bytes_, guard),
      background_(repeat(placement.written_in >= 0 ? kOutputPoison : kInputPoison,
                         std::min(allocation_.size(), kPageBytes))),
      pages_((allocation_.size() + kPageBytes - 1) / kPageBytes) {}

void Operand::fill_with_noise(uint64_t seed, float size) {
  Random random(seed);
  for (size_t i = 0; i < background_.size(); i += element_bytes_) {
    encode(placement_.dtype, size * random.normal(), &background_[i]);
  }
  allocation_.fill(background_);
}

std::byte* Operand::touch(int64_t offset) {
  const size_t byte = offset * element_bytes_, number = byte / kPageBytes;
  std::vector<std::byte>& page = pages_[number];
  if (page.empty()) {
    const size_t size = std::min(kPageBytes, allocation_.size() - number * kPageBytes);
    page.assign(background_.data(), background_.data() + size);
  }
  return &page[byte % kPageBytes];
}

const std::byte* Operand::at(int64_t offset) const {
  const size_t byte = offset * element_bytes_;
  const std::vector<std::byte>& page = pages_[byte / kPageBytes];
  return &(page.empty() ? background_ : page)[byte % kPageBytes];
}

void Operand::write_line(const Index& index, std::span<const float> values) {
  int64_t offset = placement_.offset(index);
  for (const float value : values) {
    encode(placement_.dtype, value, touch(offset));
    offset += placement_.strides[kColumn];
  }
}

Line Operand::read_line(const Index& index) const {
  Line values(placement_.shape[kColumn]);
  int64_t offset = placement_.offset(index);
  for (double& value : values) {
    value = decode(placement_.dtype, at(offset));
    offset += placement_.strides[kColumn];
  }
  return values;
}

void Operand::touch_line(const Index& index) {
  const int64_t first = placement_.offset(index);
  for (int64_t i = 0; i < placement_.shape[kColumn]; ++i) {
    touch(first + i * placement_.strides[kColumn]);
  }
}

void Operand::upload() {
  for (size_t i = 0; i < pages_.size(); ++i) {
    if (pages_[i].empty()) continue;
    executor_.upload(allocation_.data() + i * kPageBytes, pages_[i].data(), pages_[i].size());
  }
}

void Operand::download() {
  for (size_t i = 0; i < pages_.size(); ++i) {
    if (pages_[i].empty()) continue;
    executor_.download(pages_[i].data(), allocation_.data() + i * kPageBytes, pages_[i].size());
  }
}

void Operand::poison() {
  for (auto& page : pages_) std::copy_n(background_.begin(), page.size(), page.begin());
  upload();
}

bool Operand::matches_device() const {
  std::vector<std::byte> found;
  for (size_t i = 0; i < pages_.size(); ++i) {
    if (pages_[i].empty()) continue;
    found.resize(pages_[i].size());
    executor_.download(found.data(), allocation_.data() + i * kPageBytes, found.size());
    if (found != pages_[i]) return false;
  }
  return true;
}

int64_t Operand::count_written(std::span<const std::byte> bytes) const {
  return element_bytes_ == 2 ? count_other(bytes, kOutputPoison)
                             : count_other(bytes, kOutputPoison * uint32_t{0x10001});
}

int64_t Operand::written_in_line(const Index& index) const {
  const int64_t first = placement_.offset(index);
  int64_t count = 0;
  for (int64_t i = 0; i < placement_.shape[kColumn]; ++i) {
    count += count_written({at(first + i * placement_.strides[kColumn]), element_bytes_});
  }
  return count;
}

int64_t Operand::written_in_pages() const {
  int64_t count = 0;
  for (const auto& page : pages_) count += count_written(page);
  return count;
}

int64_t Operand::written_on_device() const {
  std::vector<std::byte> chunk;
  int64_t count = 0;
  for (size_t done = 0; done < allocation_.size(); done += kCopyBytes) {
    chunk.resize(std::min(kCopyBytes, allocation_.size() - done));
    executor_.download(chunk.data(), allocation_.data() + done, chunk.size());
    count += count_written(chunk);
  }
  return count;
}

}  // namespace attnjit::harness
