#pragma once

#include <span>
#include <vector>

#include "templates/check/executor.hpp"
#include "templates/check/numbers.hpp"
#include "templates/check/placement.hpp"

namespace attnjit::harness {

// Memory of an executor, with `guard` more bytes on each side.
class Allocation {
 public:
  Allocation(Executor& executor, size_t bytes, size_t guard);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { executor_.release(data_ - guard_); }

  std::byte* data() const { return data_; }
  size_t size() const { return bytes_; }

  // Repeats `pattern` over the memory.
  void fill(std::span<const std::byte> pattern);

  // Whether the guards still hold the canaries they were given.
  bool guards_intact() const;

 private:
  Executor& executor_;
  size_t bytes_, guard_;
  std::byte* data_;
};

// A tensor on an executor, and the host's copy of it. The host keeps only the pages that it has
// touched, so it can set and check a few rows of a tensor of many gigabytes.
//
// Every element starts as poison, a NaN that no kernel computes. An output element that is still
// poison was not written, a gap between elements that is not was overwritten, and a kernel that
// uses a gap of an input gives NaN.
class Operand {
 public:
  Operand(Executor& executor, const Placement& placement, size_t guard);

  const Placement& placement() const { return placement_; }
  const Allocation& allocation() const { return allocation_; }

  // Puts random numbers of about this size in place of the poison. Call it first.
  void fill_with_noise(uint64_t seed, float size);

  // A line is all the columns at `index`. Fewer may be written, from the index's own column on.
  void write_line(const Index& index, std::span<const float> values);
  Line read_line(const Index& index) const;
  void touch_line(const Index& index);

  // The host's copy of an element. The noise repeats, so untouched pages share theirs.
  const std::byte* at(int64_t offset) const;

  // These four concern the touched pages only.
  void upload();
  void download();
  void poison();
  bool matches_device() const;

  void poison_everywhere() { allocation_.fill(background_); }

  // The elements that are not poison: of a line, of the touched pages, and of the whole allocation.
  int64_t written_in_line(const Index& index) const;
  int64_t written_in_pages() const;
  int64_t written_on_device() const;

  using Pages = std::vector<std::vector<std::byte>>;
  const Pages& pages() const { return pages_; }

 private:
  std::byte* touch(int64_t offset);
  int64_t count_written(std::span<const std::byte> bytes) const;

  Executor& executor_;
  Placement placement_;
  size_t element_bytes_;
  Allocation allocation_;
  std::vector<std::byte> background_;  // what a page holds before it is written
  Pages pages_;                        // empty where not touched
};

}  // namespace attnjit::harness
