#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit::jit {

// What a code object says of one of its kernels.
struct KernelInfo {
  std::string name;
  uint32_t vgprs = 0;      // per lane, accumulation registers included; on NVIDIA, all registers
  uint32_t sgprs = 0;      // AMD only
  uint32_t lds_bytes = 0;  // static shared memory
  uint32_t scratch_bytes = 0;  // private memory or stack, per lane
  uint32_t code_bytes = 0;
  // A cubin does not record spills; they show as scratch_bytes.
  std::optional<uint32_t> vgpr_spills;
  std::optional<uint32_t> sgpr_spills;
};

// The kernels of an AMD code object or a cubin. Needs no toolchain. Throws if it is malformed.
std::vector<KernelInfo> read_kernels(std::string_view code_object);

// The kernels' instructions as text. AMD needs comgr, which comes with hiprtc. A cubin needs
// nvdisasm, from the CUDA toolkit or Triton's wheel. Throws Error(kCompiler) without them.
std::string disassemble(std::string_view code_object);

}  // namespace attnjit::jit
