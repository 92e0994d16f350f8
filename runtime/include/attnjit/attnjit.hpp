// The C API with RAII handles and exceptions. Header-only; needs C++11. See attnjit.h for what each
// call does.
#ifndef ATTNJIT_ATTNJIT_HPP
#define ATTNJIT_ATTNJIT_HPP

#include <attnjit/attnjit.h>

#include <cstddef>
#include <memory>
#include <stdexcept>

namespace attnjit {

class Exception : public std::runtime_error {
 public:
  Exception(attnjit_status status, const char* message)
      : std::runtime_error(message), status_(status) {}
  attnjit_status status() const noexcept { return status_; }

 private:
  attnjit_status status_;
};

namespace detail {

inline void check(attnjit_status status) {
  if (status != ATTNJIT_OK) throw Exception(status, attnjit_last_error());
}

// A C struct that starts zeroed, with its struct_size set.
template <typename Struct>
struct Sized : Struct {
  Sized() : Struct() { this->struct_size = sizeof(Struct); }
};

}  // namespace detail

using Options = detail::Sized<attnjit_options>;
using Counters = detail::Sized<attnjit_counters>;
using Attention = detail::Sized<attnjit_attention>;
using Source = detail::Sized<attnjit_source>;

// A code object from Runtime::compile().
class Code {
 public:
  explicit Code(attnjit_code* code) : code_(code, attnjit_code_destroy) {}

  const void* data() const noexcept { return attnjit_code_data(code_.get()); }
  std::size_t size() const noexcept { return attnjit_code_size(code_.get()); }
  const char* symbol(const char* expression) const noexcept {
    return attnjit_code_symbol(code_.get(), expression);
  }
  const char* log() const noexcept { return attnjit_code_log(code_.get()); }

 private:
  std::unique_ptr<attnjit_code, void (*)(attnjit_code*)> code_;
};

class Runtime {
 public:
  explicit Runtime(const attnjit_options& options = Options())
      : runtime_(nullptr, attnjit_runtime_destroy) {
    attnjit_runtime* runtime = nullptr;
    detail::check(attnjit_runtime_create(&options, &runtime));
    runtime_.reset(runtime);
  }

  std::size_t workspace_size(const attnjit_attention& call) const {
    std::size_t bytes = 0;
    detail::check(attnjit_workspace_size(get(), &call, &bytes));
    return bytes;
  }

  void prepare(const attnjit_attention& call) { detail::check(attnjit_prepare(get(), &call)); }

  void run(const attnjit_attention& call, void* workspace, std::size_t workspace_bytes,
           void* stream) {
    detail::check(attnjit_run(get(), &call, workspace, workspace_bytes, stream));
  }

  Code compile(const attnjit_source& source) {
    attnjit_code* code = nullptr;
    detail::check(attnjit_compile(get(), &source, &code));
    return Code(code);
  }

  Counters counters() const {
    Counters counters;
    detail::check(attnjit_get_counters(get(), &counters));
    return counters;
  }

  attnjit_runtime* get() const noexcept { return runtime_.get(); }

 private:
  std::unique_ptr<attnjit_runtime, void (*)(attnjit_runtime*)> runtime_;
};

}  // namespace attnjit

#endif
