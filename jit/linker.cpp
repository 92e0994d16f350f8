#include "jit/linker.hpp"

#include <algorithm>
#include <vector>

#include "jit/elf.hpp"

namespace attnjit::jit {
namespace {

constexpr int kBitcode = 0x6, kExecutable = 0x8;  // kinds of data, in amd_comgr.h

// It has a kernel, and needs nothing from elsewhere.
bool is_complete(std::string_view code) try {
  const Elf elf(code);
  const std::vector<Elf::Symbol> symbols = elf.symbols();
  return elf.machine() == EM_AMDGPU &&
         std::ranges::any_of(symbols, [](const auto& s) { return s.name.ends_with(".kd"); }) &&
         std::ranges::none_of(
             symbols, [](const auto& s) { return s.st_shndx == SHN_UNDEF && !s.name.empty(); });
} catch (const Error&) {
  return false;
}

}  // namespace

class Linker::Owned {
 public:
  explicit Owned(int (*release)(Handle)) : release_(release) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle.value != 0) release_(handle);
  }

  Handle handle{};

 private:
  int (*release_)(Handle);
};

std::optional<Linker> Linker::create(const DynamicLibrary& comgr) try {
  void (*get_version)(size_t*, size_t*) = comgr["amd_comgr_get_version"];
  size_t major = 0, minor = 0;
  get_version(&major, &minor);
  // ROCm 6.2 and 6.3 have comgr 2.8. comgr 3 dropped some actions and numbered the rest anew.
  if (major != 3 && (major != 2 || minor != 8)) return std::nullopt;
  return Linker(comgr, major);
} catch (const Error&) {
  return std::nullopt;
}

std::optional<std::string> Linker::link(std::span<const std::string_view> modules,
                                        const std::string& arch) const {
  Owned inputs(destroy_set_), linked(destroy_set_), object(destroy_set_), executable(destroy_set_);
  if (create_set_(&inputs.handle) != 0) return std::nullopt;
  for (size_t i = 0; i < modules.size(); ++i) {
    Owned data(release_data_);
    if (create_data_(kBitcode, &data.handle) != 0 ||
        set_data_(data.handle, modules[i].size(), modules[i].data()) != 0 ||
        set_data_name_(data.handle, fmt::format("unit{}.bc", i).c_str()) != 0 ||
        add_to_set_(inputs.handle, data.handle) != 0) {
      return std::nullopt;
    }
  }

  const std::string isa = "amdgcn-amd-amdhsa--" + arch;
  const auto act = [&](int action, const Owned& from, Owned& to,
                       const std::vector<const char*>& options) {
    Owned info(destroy_info_);
    return create_info_(&info.handle) == 0 && set_isa_(info.handle, isa.c_str()) == 0 &&
           set_options_(info.handle, options.data(), options.size()) == 0 &&
           create_set_(&to.handle) == 0 &&
           do_action_(action, info.handle, from.handle, to.handle) == 0;
  };
  Owned code(release_data_);
  size_t size = 0;
  if (!act(link_bitcode_, inputs, linked, {}) ||
      !act(generate_code_, linked, object, {"-O1", "-mllvm", "-amdgpu-internalize-symbols"}) ||
      !act(link_executable_, object, executable, {}) ||
      get_from_set_(executable.handle, kExecutable, 0, &code.handle) != 0 ||
      get_data_(code.handle, &size, nullptr) != 0) {
    return std::nullopt;
  }
  std::string bytes(size, '\0');
  if (get_data_(code.handle, &size, bytes.data()) != 0 || !is_complete(bytes)) return std::nullopt;
  return bytes;
}

}  // namespace attnjit::jit
