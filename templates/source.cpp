#include "templates/source.hpp"

#include "templates/operation.hpp"

namespace attnjit::templates {

std::string kernel_name(const Variant& v) { return v.signature.operation->kernel_name(v); }
std::string source(const Variant& v) { return v.signature.operation->source(v); }
std::string template_text(const Variant& v) { return v.signature.operation->template_text(v); }

std::vector<std::string> compile_options(const Target& target) {
  // Nothing is fused unless the source says so: exact and generic variants must round alike.
  if (target.vendor == Vendor::kNvidia) {
    return {"--std=c++20", "--device-as-default-execution-space", "--fmad=false",
            "--diag-suppress=177"};
  }
  // Without its builtin header, comgr 3 reads the host's HIP headers unless it is told not to.
  return {"-std=c++20",
          "-O2",
          "-fno-vectorize",
          "-ffp-contract=off",
          "-fno-strict-aliasing",
          "--hiprtc-no-builtin-header",
          "-nogpuinc",
          "-nogpulib"};
}

}  // namespace attnjit::templates
