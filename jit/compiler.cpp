#include "jit/compiler.hpp"

#include <algorithm>

#include "jit/loader.hpp"
#include "jit/user/header_folder.hpp"

namespace attnjit::jit {
namespace {

constexpr size_t kMaxSharedBitcodes = 512;  // of some 30 KB each

// "gfx942" and the like, from names such as "amdgcn-amd-amdhsa--gfx942".
std::map<std::string, Features> comgr_archs(const DynamicLibrary& comgr) {
  using Node = uint64_t;
  int (*get_count)(size_t*) = comgr["amd_comgr_get_isa_count"];
  int (*get_name)(size_t, const char**) = comgr["amd_comgr_get_isa_name"];
  int (*get_metadata)(const char*, Node*) = comgr["amd_comgr_get_isa_metadata"];
  int (*look_up)(Node, const char*, Node*) = comgr["amd_comgr_metadata_lookup"];
  std::map<std::string, Features> archs;
  size_t count = 0;
  get_count(&count);
  for (size_t i = 0; i < count; ++i) {
    const char* name = nullptr;
    if (get_name(i, &name) != 0) continue;
    const std::string_view isa = name;
    const size_t start = isa.rfind("gfx");
    if (start == isa.npos) continue;
    Features& features = archs[std::string(isa.substr(start, isa.find(':', start) - start))];
    Node all = 0, listed = 0, one = 0;
    const bool told = get_metadata(name, &all) == 0 && look_up(all, "Features", &listed) == 0;
    for (const char* feature : {"sramecc", "xnack"}) {
      if (!told || look_up(listed, feature, &one) == 0) features.insert(feature);
    }
  }
  return archs;
}

// hiprtc names files as "/tmp/.../comgr-3dc6dd/input/kernel.hip", in a folder that is soon gone.
std::string without_temporary_paths(std::string log) {
  for (size_t at = 0; (at = log.find("/comgr-", at)) != std::string::npos;) {
    const size_t start = log.find_last_of(" \n'\"", at) + 1;
    const size_t folder_end = log.find('/', at + 1);
    const size_t end = folder_end == std::string::npos ? folder_end : log.find('/', folder_end + 1);
    if (end > log.find_first_of(" \n", at) || end == std::string::npos) {
      ++at;
    } else {
      log.erase(start, end + 1 - start);
      at = start;
    }
  }
  return log;
}

}  // namespace

DynamicLibrary Compiler::load(const Toolchain& toolchain) {
  // The compiler opens these by name, and outside the loader's path would not find them.
  for (const std::filesystem::path& path : toolchain.helpers) {
    const DynamicLibrary helper = load_with_neighbours(path, ErrorCode::kCompiler);
    if (path != comgr_of(toolchain)) continue;
    known_archs_ = comgr_archs(helper);
    linker_ = Linker::create(helper);
  }
  return load_with_neighbours(toolchain.compiler, ErrorCode::kCompiler);
}

Compiler::Compiler(const Toolchain& toolchain)
    : hip_(toolchain.platform == Platform::kHip), library_(load(toolchain)) {
  if (linker_) {
    bitcode_size_ = symbol("GetBitcodeSize");
    bitcode_ = symbol("GetBitcode");
  }
  if (hip_) {
    fixed_options_ = {"-fuse-cuid=none"};  // or equal compiles give different bytes
    return;
  }
  // Since 12.9 NVRTC has a cache of its own, for which it starts the CUDA driver.
  int (*get_version)(int*, int*) = symbol("Version");
  int major = 0, minor = 0;
  get_version(&major, &minor);
  if (std::pair(major, minor) >= std::pair(12, 9)) fixed_options_ = {"--no-cache"};
}

Reply Compiler::compile(Request request, const std::filesystem::path& header_folder) {
  if (std::string problem = target_problem(arch_of(request)); !problem.empty()) {
    return {.error = std::move(problem)};
  }
  // NVRTC takes a byte order mark for a token.
  const auto drop_mark = [](std::string& text) {
    if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  };
  drop_mark(request.source);
  for (Header& header : request.headers) drop_mark(header.text);
  const HeaderFolder headers(request, header_folder);
  request.options.insert(request.options.begin(), headers.options().begin(),
                         headers.options().end());
  if (std::optional<Reply> reply = compile_halves(request)) return std::move(*reply);
  Reply reply = compile_unit(request, request.source, Output::kCodeObject);
  reply.log = headers.tidy(std::move(reply.log));
  return reply;
}

// hiprtc would crash on these.
std::string Compiler::target_problem(const std::string& arch) const {
  if (known_archs_.empty()) return {};
  const std::string name = arch.substr(0, arch.find(':'));
  const auto known = known_archs_.find(name);
  if (known == known_archs_.end()) {
    return fmt::format("this ROCm does not know the target {}; a later one may", name);
  }
  for (const char* feature : {"sramecc", "xnack"}) {
    if (arch.find(feature) != std::string::npos && !known->second.contains(feature)) {
      return fmt::format("{} has no feature {}", name, feature);
    }
  }
  return {};
}

// The first source of its kind takes this path too, so the bytes never depend on what came before.
std::optional<Reply> Compiler::compile_halves(const Request& request) {
  const size_t marker = request.source.rfind(kLinkMarker);
  if (!linker_ || marker == std::string::npos || !request.expressions.empty()) return std::nullopt;

  Request shared = request;
  shared.source.resize(marker + 1);
  const std::string digest = content_digest(shared).hex();
  if (!shared_bitcode_.contains(digest)) {
    Reply reply = compile_unit(request, shared.source, Output::kSharedBitcode);
    if (!reply.error.empty()) return std::nullopt;
    if (shared_bitcode_.size() == kMaxSharedBitcodes) shared_bitcode_.clear();
    shared_bitcode_[digest] = std::move(reply.result);
  }
  const Reply own = compile_unit(request, request.source.substr(marker), Output::kOwnBitcode);
  if (!own.error.empty()) return std::nullopt;

  const std::string_view modules[] = {shared_bitcode_[digest], own.result};
  std::optional<std::string> code = linker_->link(modules, arch_of(request));
  if (!code) return std::nullopt;
  return Reply{.result = std::move(*code)};
}

Reply Compiler::compile_unit(const Request& request, const std::string& source,
                             Output output) const {
  const bool bitcode = output != Output::kCodeObject;
  std::vector<const char*> names, texts;
  for (const Header& header : request.headers) {
    if (hip_ || !header.name.starts_with('/')) continue;  // see HeaderFolder
    names.push_back(header.name.c_str());
    texts.push_back(header.text.c_str());
  }

  const std::string arch_option =
      (hip_ ? "--offload-arch=" : "--gpu-architecture=") + arch_of(request);
  std::vector<const char*> options{arch_option.c_str()};
  if (bitcode) {
    // Units that are linked need different ids, and fixed ones keep the bytes reproducible.
    options.insert(options.end(),
                   {"-fgpu-rdc", output == Output::kOwnBitcode ? "-cuid=1" : "-cuid=0"});
  } else {
    options.insert(options.end(), fixed_options_.begin(), fixed_options_.end());
  }
  for (const std::string& option : request.options) options.push_back(option.c_str());

  Program program = nullptr;
  int status = create_(&program, source.c_str(), hip_ ? "kernel.hip" : "kernel.cu",
                       static_cast<int>(names.size()), texts.data(), names.data());
  if (status != 0) return {.error = error_string_(status)};

  Reply reply;
  // To hiprtc "&f" is "f", and it fails if it is given one twice.
  std::set<std::string> added;
  for (const std::string& expression : request.expressions) {
    if (status == 0 && added.insert(expression.substr(hip_ && expression[0] == '&')).second) {
      status = add_expression_(program, expression.c_str());
    }
  }
  if (status == 0) status = compile_(program, static_cast<int>(options.size()), options.data());
  if (size_t size = 0; log_size_(program, &size) == 0 && size > 0) {
    reply.log.resize(size);
    log_(program, reply.log.data());
    reply.log.resize(std::min({reply.log.find('\0'), size, kMaxLogBytes}));
    reply.log = without_temporary_paths(std::move(reply.log));
  }
  size_t size = 0;
  if (status == 0) status = (bitcode ? bitcode_size_ : code_size_)(program, &size);
  if (status == 0) {
    reply.result.resize(size);
    status = (bitcode ? bitcode_ : code_)(program, reply.result.data());
  }
  for (const std::string& expression : request.expressions) {
    const char* symbol = nullptr;
    if (status == 0) status = lowered_name_(program, expression.c_str(), &symbol);
    if (status == 0) reply.symbols.emplace_back(symbol);
  }
  destroy_(&program);

  if (status != 0) {
    reply.error = error_string_(status);
  } else if (size == 0) {
    reply.error = "it made no code object";
  }
  return reply;
}

}  // namespace attnjit::jit
