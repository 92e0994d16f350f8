#include "jit/code_object.hpp"

#include <nlohmann/json.hpp>

#include "jit/elf.hpp"
#include "jit/loader.hpp"
#include "support/env.hpp"
#include "support/error.hpp"
#include "support/file.hpp"
#include "support/process.hpp"

namespace attnjit::jit {
namespace {

struct AmdMetadata {
  std::string isa;  // "amdgcn-amd-amdhsa--gfx942"
  std::vector<KernelInfo> kernels;
};

// The MessagePack document in the note of type NT_AMDGPU_METADATA.
std::string amd_metadata_note(const Elf& elf) {
  constexpr uint32_t kMetadataNote = 32;
  const auto padded = [](uint64_t size) { return (size + 3) / 4 * 4; };
  for (const Elf::Section& section : elf.sections()) {
    if (section.sh_type != SHT_NOTE) continue;
    const std::string notes = elf.content(section);
    for (uint64_t offset = 0; offset < notes.size();) {
      const auto note = Elf::field<Elf64_Nhdr>(notes, offset);
      offset += sizeof note + padded(note.n_namesz);
      if (note.n_type == kMetadataNote)
        return std::string(Elf::slice(notes, offset, note.n_descsz));
      offset += padded(note.n_descsz);
    }
  }
  fail(ErrorCode::kCompiler, "the code object has no metadata");
}

AmdMetadata read_amd(const Elf& elf) try {
  const auto document = nlohmann::json::from_msgpack(amd_metadata_note(elf));
  const std::vector<Elf::Symbol> symbols = elf.symbols();
  AmdMetadata metadata{document.at("amdhsa.target")};
  for (const auto& kernel : document.at("amdhsa.kernels")) {
    KernelInfo info{.name = kernel.at(".name"),
                    .vgprs = kernel.at(".vgpr_count"),
                    .sgprs = kernel.at(".sgpr_count"),
                    .lds_bytes = kernel.at(".group_segment_fixed_size"),
                    .scratch_bytes = kernel.at(".private_segment_fixed_size"),
                    .vgpr_spills = kernel.value(".vgpr_spill_count", 0U),
                    .sgpr_spills = kernel.value(".sgpr_spill_count", 0U)};
    for (const Elf::Symbol& symbol : symbols) {
      if (symbol.name == info.name) info.code_bytes = symbol.st_size;
    }
    metadata.kernels.push_back(std::move(info));
  }
  return metadata;
} catch (const nlohmann::json::exception& error) {
  fail(ErrorCode::kCompiler, "the code object's metadata is malformed: {}", error.what());
}

// .nv.info is a list of records: a format byte, an attribute byte and 16 bits, which in the sized
// format count the bytes that follow. The attributes read here are pairs of a symbol and a value.
uint32_t cubin_attribute(std::string_view info, uint8_t attribute, uint32_t symbol) {
  constexpr uint8_t kSizedFormat = 4;
  for (uint64_t offset = 0; offset < info.size(); offset += 4) {
    if (Elf::field<uint8_t>(info, offset) != kSizedFormat) continue;
    if (Elf::field<uint8_t>(info, offset + 1) == attribute &&
        Elf::field<uint32_t>(info, offset + 4) == symbol) {
      return Elf::field<uint32_t>(info, offset + 8);
    }
    offset += Elf::field<uint16_t>(info, offset + 2);
  }
  return 0;
}

std::vector<KernelInfo> read_cubin(const Elf& elf) {
  constexpr uint8_t kEntryPoint = 0x10;
  constexpr uint8_t kStackSize = 0x12;
  constexpr uint8_t kRegisterCount = 0x2f;
  const auto section_size = [&](const std::string& name) {
    const Elf::Section* section = elf.find(name);
    return static_cast<uint32_t>(section != nullptr ? section->sh_size : 0);
  };
  const Elf::Section* section = elf.find(".nv.info");
  const std::string info = section != nullptr ? elf.content(*section) : "";
  const std::vector<Elf::Symbol> symbols = elf.symbols();
  std::vector<KernelInfo> kernels;
  for (uint32_t index = 0; index < symbols.size(); ++index) {
    const std::string& name = symbols[index].name;
    if ((symbols[index].st_other & kEntryPoint) == 0 || !elf.find(".text." + name)) continue;
    kernels.push_back({.name = name,
                       .vgprs = cubin_attribute(info, kRegisterCount, index),
                       .lds_bytes = section_size(".nv.shared." + name),
                       .scratch_bytes = cubin_attribute(info, kStackSize, index),
                       .code_bytes = section_size(".text." + name)});
  }
  return kernels;
}

bool is_cubin(const Elf& elf) {
  if (elf.machine() != EM_CUDA && elf.machine() != EM_AMDGPU) {
    fail(ErrorCode::kCompiler, "the file holds no code for an AMD or NVIDIA GPU");
  }
  return elf.machine() == EM_CUDA;
}

// What comgr's callbacks read from and write to.
struct Listing {
  std::string code;
  std::string text;

  static uint64_t read(uint64_t from, char* to, uint64_t size, void* self) {
    const std::string& code = static_cast<Listing*>(self)->code;
    return from < code.size() ? code.copy(to, size, from) : 0;
  }
  static void print(const char* instruction, void* self) {
    static_cast<Listing*>(self)->text += instruction;
  }
  static void annotate(uint64_t, void*) {}
};

std::string disassemble_amd(const Elf& elf) {
  const Toolchain toolchain = find_toolchain(Platform::kHip);
  if (comgr_of(toolchain).empty()) {
    fail(ErrorCode::kCompiler, "cannot disassemble without ROCm's comgr library. {}",
         toolchain.problem);
  }
  const DynamicLibrary comgr = load_with_neighbours(comgr_of(toolchain), ErrorCode::kCompiler);
  int (*create)(const char*, decltype(&Listing::read), decltype(&Listing::print),
                decltype(&Listing::annotate), uint64_t*) =
      comgr["amd_comgr_create_disassembly_info"];
  int (*decode)(uint64_t, uint64_t, void*, uint64_t*) = comgr["amd_comgr_disassemble_instruction"];
  int (*destroy)(uint64_t) = comgr["amd_comgr_destroy_disassembly_info"];

  const AmdMetadata metadata = read_amd(elf);
  const Elf::Section* section = elf.find(".text");
  if (section == nullptr) return "";
  Listing listing{elf.content(*section)};
  const std::vector<Elf::Symbol> symbols = elf.symbols();

  uint64_t decoder = 0;
  if (create(metadata.isa.c_str(), Listing::read, Listing::print, Listing::annotate, &decoder)) {
    fail(ErrorCode::kCompiler, "this ROCm cannot disassemble code for {}", metadata.isa);
  }
  for (const Elf::Symbol& symbol : symbols) {
    if (symbol.st_size == 0 || symbol.st_shndx != section - elf.sections().data()) continue;
    listing.text += symbol.name + ":\n";
    const uint64_t start = symbol.st_value - section->sh_addr;
    const uint64_t end = std::min<uint64_t>(start + symbol.st_size, listing.code.size());
    for (uint64_t offset = start, size = 0; offset < end; offset += size) {
      if (decode(decoder, offset, &listing, &size) != 0 || size == 0) {
        listing.text += "\t<unknown>";
        size = 4;
      }
      listing.text += fmt::format("  // {:06x}\n", offset - start);
    }
  }
  destroy(decoder);
  return listing.text;
}

std::string disassemble_cubin(std::string_view cubin) {
  const auto program = find_nvdisasm();
  if (!program) {
    fail(ErrorCode::kCompiler,
         "cannot disassemble a cubin without nvdisasm: put the CUDA toolkit's on PATH");
  }
  const ScratchFolder folder;
  const std::filesystem::path file = folder.path() / "kernel.cubin";
  File::create(file, 0600).write(cubin);
  ChildProcess child({*program, "--print-code", file}, environment());
  ChildProcess::Exchange run{.timeout = std::chrono::minutes(2), .output_limit = 256 << 20};
  child.exchange(run);
  const ChildProcess::Ending ending = child.finish(std::chrono::seconds(5));
  if (!ending.success) {
    fail(ErrorCode::kCompiler, "{} {}: {}", program->string(), ending.description, run.output);
  }
  return run.output;
}

}  // namespace

std::vector<KernelInfo> read_kernels(std::string_view code_object) {
  const Elf elf(code_object);
  return is_cubin(elf) ? read_cubin(elf) : read_amd(elf).kernels;
}

std::string disassemble(std::string_view code_object) {
  const Elf elf(code_object);
  return is_cubin(elf) ? disassemble_cubin(code_object) : disassemble_amd(elf);
}

}  // namespace attnjit::jit
