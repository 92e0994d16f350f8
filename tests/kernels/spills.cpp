// Compiles the presets' kernels with the real hiprtc or NVRTC, and reads their metadata. Fails if a
// kernel does not compile, passes its target's limits, or spills.
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <mutex>

#include "jit/code_object.hpp"
#include "jobs/lengths.hpp"
#include "presets/preset.hpp"
#include "runtime/requests.hpp"
#include "support/env.hpp"
#include "support/file.hpp"
#include "templates/check/parallel.hpp"
#include "templates/plan.hpp"
#include "templates/source.hpp"

namespace attnjit {
namespace {

using templates::Variant;

constexpr const char* kUsage =
    "usage: spills TARGET [--lengths LIST] [--dtype TYPE]... [--backward] [--every N] [-j N]\n"
    "              [--allow-scratch BYTES] [--kernel TEXT] [--candidates] [--asm FOLDER]\n"
    "              [--call LINE]... [PRESET...]";

struct Options {
  std::vector<Variant> variants;
  int jobs = usable_cores();
  uint32_t allowed_scratch = 0;
  std::string asm_folder;
};

Options parse(std::vector<std::string> words) {
  std::ranges::reverse(words);
  const auto next = [&] {
    if (words.empty()) fail(ErrorCode::kInvalidArgument, "{}", kUsage);
    std::string word = words.back();
    words.pop_back();
    return word;
  };
  Options options;
  const templates::Target& target = templates::find_target(next());
  std::vector<int> lengths{590};
  std::vector<std::string> names;
  presets::Run run;
  std::vector<templates::Signature> calls;
  std::string part_of_name;
  bool candidates = false;
  int every = 1;
  while (!words.empty()) {
    const std::string word = next();
    if (word == "--lengths") {
      lengths = jobs::parse_lengths(next(), {"--lengths"});
    } else if (word == "--dtype") {
      run.dtypes.push_back(templates::parse_dtype(next()));
    } else if (word == "--backward") {
      run.backward = true;
    } else if (word == "--every") {
      every = std::max(std::stoi(next()), 1);
    } else if (word == "--allow-scratch") {
      options.allowed_scratch = std::stoi(next());
    } else if (word == "--call") {
      calls.push_back(templates::parse_signature(next()));
    } else if (word == "--kernel") {
      part_of_name = next();
    } else if (word == "--candidates") {
      candidates = true;
    } else if (word == "--asm") {
      options.asm_folder = next();
    } else if (word == "-j") {
      options.jobs = std::stoi(next());
    } else {
      names.push_back(word);
    }
  }
  if (names.empty() && calls.empty()) names = presets::builtin_names();
  for (const std::string& name : names) {
    for (const int length : lengths)
      std::ranges::copy(signatures(presets::load(name), run, length), std::back_inserter(calls));
  }
  for (const auto& signature : calls) {
    for (Variant variant : variants_for(target, signature)) {
      if (kernel_name(variant).find(part_of_name) == std::string::npos) continue;
      for (const auto& tile : candidates ? tile_candidates(variant) : std::vector{variant.tile}) {
        variant.tile = tile;
        if (std::ranges::count(options.variants, variant) == 0) options.variants.push_back(variant);
      }
    }
  }
  int position = 0;
  std::erase_if(options.variants, [&](const Variant&) { return position++ % every != 0; });
  return options;
}

int check(const Options& options) {
  jit::Jit jit(jit::Options::from_environment());
  std::mutex mutex;
  size_t failed = 0, with_scalar_spills = 0;
  harness::parallel_for(options.variants.size(), options.jobs, [&](size_t i) {
    const Variant& variant = options.variants[i];
    const jit::Code code = jit.get(runtime::request_for(variant));
    const jit::KernelInfo info = jit::read_kernels(code.bytes()).at(0);
    if (!options.asm_folder.empty())
      write_file(options.asm_folder + "/" + info.name + ".s", jit::disassemble(code.bytes()));
    // NVIDIA's kernels declare none. A cubin counts the driver's own KiB, which the limit does not.
    const uint32_t dynamic = dynamic_shared_bytes(variant);
    const int shared = static_cast<int>(dynamic != 0 ? dynamic : info.lds_bytes);
    // AMD's scalar registers spill into lanes of a vector register, and never reach memory. A cubin
    // shows a spill only as scratch.
    const bool spills =
        info.vgpr_spills.value_or(0) != 0 || info.scratch_bytes > options.allowed_scratch;
    const bool good = info.name == kernel_name(variant) && info.vgprs > 0 &&
                      shared <= variant.target->max_shared_bytes && !spills;
    const std::scoped_lock lock(mutex);
    failed += !good;
    with_scalar_spills += info.sgpr_spills.value_or(0) != 0;
    fmt::print("{} vgprs {:3} spilled {:3} scratch {:4} scalar spills {:3} shared {:6} {}\n",
               good ? "ok  " : "FAIL", info.vgprs, info.vgpr_spills.value_or(0), info.scratch_bytes,
               info.sgpr_spills.value_or(0), shared, info.name);
  });
  fmt::print("{} of {} kernels failed; {} keep scalars in vector lanes\n", failed,
             options.variants.size(), with_scalar_spills);
  return failed == 0 && !options.variants.empty() ? 0 : 1;
}

}  // namespace
}  // namespace attnjit

int main(int argc, char** argv) {
  try {
    return attnjit::check(attnjit::parse({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
