#include "templates/source.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "support/embedded.hpp"
#include "support/error.hpp"
#include "templates/operation.hpp"

namespace attnjit {
std::span<const EmbeddedFile> kernel_files();
}

namespace attnjit::templates {
namespace {

// Joins a kernel's files, each once, where their #include lines stand.
class Joiner {
 public:
  Joiner(const Source& source, std::string head, std::string_view configuration,
         std::string_view entry)
      : text(std::move(head)),
        family_(source.family),
        configuration_(configuration),
        entry_(entry) {
    text.reserve(112 * 1024);  // above any source, and below where malloc maps fresh pages
    include("templates/device/shapes.hpp");
    const kernels::Arch& a = family_.arch;
    text += fmt::format(
        "using namespace attnjit::kernels;\nconstexpr Arch kArch = {{{}, {}, {}, {}, {}, {}, {}, "
        "{}, {}, {}, {}}};\n"
        "#define WAVE_SIZE {}\n\n",
        a.wave_size, a.mma_m, a.mma_n, a.warpgroup_waves, a.matrix_cores, a.transposing_loads,
        a.doubled_operands, a.sums_by_mma, a.async_copies, a.packs_bf16, a.flushes_f16,
        a.wave_size);
    include(source.file);
    include("templates/device/entry.hpp");
  }

  std::string text;

 private:
  static const EmbeddedFile* find_file(std::string_view path) {
    const auto files = kernel_files();
    const auto file = std::ranges::find(files, path, &EmbeddedFile::name);
    return file == files.end() ? nullptr : &*file;
  }

  // <arch/NAME> is NAME.hpp in the first of the family's folders that has it, or else in the
  // first folder of portable code that has it.
  const EmbeddedFile* find_for_arch(std::string_view name) const {
    for (const auto folder : std::views::split(family_.folders, ' ')) {
      const std::string_view word(folder.begin(), folder.end());
      const EmbeddedFile* file = find_file(fmt::format("templates/arch/{}/{}.hpp", word, name));
      if (file != nullptr) return file;
    }
    for (const std::string_view folder : {"device", "tile", "pipeline"}) {
      const EmbeddedFile* file = find_file(fmt::format("templates/{}/{}.hpp", folder, name));
      if (file != nullptr) return file;
    }
    return nullptr;
  }

  void include(std::string_view name, std::string_view includer = "the generator") {
    constexpr std::string_view kArch = "arch/";
    const EmbeddedFile* file =
        name.starts_with(kArch) ? find_for_arch(name.substr(kArch.size())) : find_file(name);
    if (file == nullptr) {
      fail(ErrorCode::kInternal, "{} includes {}, which is no kernel file of the family '{}'",
           includer, name, family_.folders);
    }
    if (std::ranges::count(included_, file) != 0) return;
    included_.push_back(file);
    std::string_view rest = file->bytes;
    for (size_t at; (at = rest.find('#')) != rest.npos;) {
      const std::string_view line = rest.substr(at, rest.find('\n', at) - at);
      text += rest.substr(0, at);
      rest.remove_prefix(at + line.size());
      if (line.starts_with("#include ")) {
        follow(line.substr(10, line.size() - 11), file->name);
      } else if (line != "#pragma once") {
        text += line;
      }
    }
    text += rest;
  }

  void follow(std::string_view name, std::string_view includer) {
    if (name == "configuration") {
      text += configuration_;
    } else if (name == "entry configuration") {
      text += entry_;
    } else {
      include(name, includer);
    }
  }

  const Family& family_;
  std::string_view configuration_, entry_;
  std::vector<const EmbeddedFile*> included_;
};

}  // namespace

std::string kernel_name(const Variant& variant) {
  const Operation& operation = *variant.signature.operation;
  if (operation.kernel_name != nullptr) return operation.kernel_name(variant);
  std::string name = fmt::format("attnjit_{}_{}", operation.name, variant.role());
  for (const Field& field : operation.fields) {
    const int32_t value = variant.signature[field];
    if (value == 0) continue;
    if (field.kind == Field::kDType) {
      name += fmt::format("_{}", name_of(static_cast<DType>(value)));
    } else if (field.kind == Field::kPrecision) {
      name += fmt::format("_as_{}", name_of(static_cast<Precision>(value)));
    } else {
      name += fmt::format("_{}{}", field.name, value);
    }
  }
  return variant.tile == Tile{} ? name : fmt::format("{}_{}", name, to_string(variant.tile));
}

std::string source(const Variant& variant) {
  const Source source = variant.spec().source(variant);
  const Resources block = variant.spec().resources(variant);
  const bool amd = variant.target->vendor == Vendor::kAmd;
  // AMD bounds registers by the waves on one SIMD, of which a compute unit has four.
  const int waves = block.blocks * block.threads / source.family.arch.wave_size;
  const int on_simd = kernels::ceil_div(waves, 4);
  const int amd_occupancy = source.family.split_registers ? std::max(on_simd / 2, 1) : on_simd;
  const std::string vendor = fmt::format("#define AMD {:d}\n", amd);
  const std::string head = fmt::format("{}#define HINTS {}\n#define STAGES_AHEAD {}\n", vendor,
                                       source.hints, std::max(source.stages_ahead, 1));
  // The first line is jit::kLinkMarker. Linking costs more than it saves unless lengths follow.
  const std::string entry = fmt::format(
      "{}{}#define KERNEL_NAME {}\n#define FIXED_SIZES {}\n#define THREADS {}\n#define OCCUPANCY "
      "{}\n"
      "#define PARAMETER_BYTES {}\n",
      variant.generic() ? "" : "\n// ---- attnjit: a unit of its own ----\n", vendor,
      kernel_name(variant), fmt::join(source.fixed_sizes, ", "), block.threads,
      amd ? amd_occupancy : block.blocks, source.parameter_bytes);
  return Joiner(source, head, source.configuration, entry).text;
}

std::string template_text(const Variant& variant) {
  return Joiner(variant.spec().source(variant), "", "", "").text;
}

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
