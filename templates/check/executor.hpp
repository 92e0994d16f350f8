#pragma once

#include <cstddef>

#include "templates/plan.hpp"

namespace attnjit::harness {

// Something that runs kernels: a GPU, or the wave simulator of the tests. Calls take effect in
// order.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual const templates::Target& target() const = 0;

  // The memory is aligned to 256 bytes.
  virtual std::byte* allocate(size_t bytes) = 0;
  virtual void release(std::byte* memory) noexcept = 0;

  virtual void upload(std::byte* to, const std::byte* from, size_t bytes) = 0;
  virtual void download(std::byte* to, const std::byte* from, size_t bytes) = 0;

  virtual void launch(const templates::Variant& variant, templates::Parameter parameter) = 0;
};

}  // namespace attnjit::harness
