#include <fmt/ranges.h>

#include "command.hpp"
#include "frame/output.hpp"
#include "jit/code_object.hpp"
#include "jobs/limits.hpp"
#include "presets/preset.hpp"
#include "prewarm/selection.hpp"
#include "runtime/requests.hpp"
#include "support/file.hpp"
#include "templates/ops/attention/attention.hpp"
#include "templates/source.hpp"

namespace attnjit::cli::inspect_command {

namespace attention = templates::attention;
using templates::Variant;

struct Options {
  std::string target, call, kernel, output;
  std::string dtype = "bf16";
  std::string bias = "shared";
  int length = 0;
  int heads = 0;
  int head_dim = 0;
  bool backward = false;
  bool generic = false;
  bool source = false;
  bool assembly = false;
};

const templates::Target& choose_target(const Options& options) {
  if (!options.target.empty()) return templates::find_target(options.target);
  const auto present = prewarm::choose_targets({}, print_warning);
  if (present.empty()) {
    fail(ErrorCode::kInvalidArgument, "found no GPU; name the target, as in --arch gfx942");
  }
  return *present.front();
}

templates::Signature choose_call(const Options& options) {
  if (!options.call.empty()) return templates::parse_signature(options.call);
  if (options.length == 0 || options.heads == 0 || options.head_dim == 0) {
    fail(ErrorCode::kInvalidArgument, "--length, --heads and --head-dim are required, or --call");
  }
  const presets::Call call = presets::attention_call(options.heads, options.head_dim, options.bias);
  const presets::Run run{.dtypes = {presets::parse_float_dtype(options.dtype, {"--dtype"})},
                         .backward = options.backward};
  return presets::signatures({.calls = {call}}, run, options.length).back();
}

Variant choose_variant(const Options& options) {
  const templates::Signature signature = choose_call(options);
  std::vector<std::string> names;
  for (const Variant& variant : templates::variants_for(choose_target(options), signature)) {
    names.push_back(templates::kernel_name(variant));
    if (names.back().find(options.kernel) == std::string::npos) continue;
    return options.generic ? templates::generic_of(variant) : variant;
  }
  fail(ErrorCode::kInvalidArgument, "--kernel {} matches none of the call's kernels:\n  {}",
       jobs::quote(options.kernel), fmt::join(names, "\n  "));
}

void print_table(const Variant& variant, const jit::Code& code, const jit::KernelInfo& info) {
  const bool amd = variant.target->vendor == templates::Vendor::kAmd;
  Table table;
  table.add({"kernel", info.name});
  table.add({"target", std::string(variant.target->name)});
  table.add({"key", code.key().hex()});
  table.add({"tile", to_string(variant.tile)});
  table.add({"registers", amd ? fmt::format("{} vector, {} scalar", info.vgprs, info.sgprs)
                              : std::to_string(info.vgprs)});
  if (info.vgpr_spills && info.sgpr_spills) {
    table.add(
        {"spills", fmt::format("{} vector, {} scalar", *info.vgpr_spills, *info.sgpr_spills)});
  }
  table.add({amd ? "LDS" : "shared memory", format_bytes(info.lds_bytes)});
  table.add({"scratch", format_bytes(info.scratch_bytes)});
  table.add({"code", format_bytes(info.code_bytes)});
  table.add({"code object", format_bytes(code.bytes().size())});
  table.print();
}

Json to_json(const Variant& variant, const jit::Code& code, const jit::KernelInfo& info) {
  const auto or_null = [](std::optional<uint32_t> count) { return count ? Json(*count) : Json(); };
  return Json::object({{"kernel", info.name},
                       {"target", variant.target->name},
                       {"key", code.key().hex()},
                       {"tile", to_string(variant.tile)},
                       {"vgprs", info.vgprs},
                       {"sgprs", info.sgprs},
                       {"vgpr_spills", or_null(info.vgpr_spills)},
                       {"sgpr_spills", or_null(info.sgpr_spills)},
                       {"lds_bytes", info.lds_bytes},
                       {"scratch_bytes", info.scratch_bytes},
                       {"code_bytes", info.code_bytes},
                       {"object_bytes", code.bytes().size()}});
}

// A machine with no toolchain has no tuned tiles either, and can still show the source.
jit::Request request_for_source(jit::Jit& jit, const Variant& variant) {
  try {
    return runtime::resolve(jit, variant).request;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kCompiler) throw;
    return runtime::request_for(variant);
  }
}

int run(const Options& options, const Context& context) {
  if (options.source + options.assembly + !options.output.empty() > 1) {
    fail(ErrorCode::kInvalidArgument, "give only one of --source, --asm and --output");
  }
  const Variant untuned = choose_variant(options);
  jit::Jit jit(jit::Options::from_environment(context.cache_dir));
  if (options.source && !context.json) {
    write_result(request_for_source(jit, untuned).source);
    return kExitDone;
  }

  const auto [variant, request] = runtime::resolve(jit, untuned);
  const jit::Code code = jit.get(request);
  jit::KernelInfo info = jit::read_kernels(code.bytes()).at(0);
  info.lds_bytes += templates::dynamic_shared_bytes(variant);
  if (!options.output.empty()) write_file(options.output, code.bytes());
  if (context.json) {
    Json report = to_json(variant, code, info);
    if (options.source) report["source"] = request.source;
    if (options.assembly) report["asm"] = jit::disassemble(code.bytes());
    print_json(report);
  } else if (options.assembly) {
    write_result(jit::disassemble(code.bytes()));
  } else {
    print_table(variant, code, info);
  }
  return kExitDone;
}

void define(CLI::App& command) {
  Options& options =
      define_action(command, run,
                    {"attnjit inspect --arch gfx942 --length 590 --heads 4 --head-dim 32",
                     "attnjit inspect --arch gfx1201 --length 76 --heads 16 --head-dim 48 --asm"});
  add_value(command, "--arch", "TARGET", options.target, "Such as gfx942 (default: the first GPU)");
  add_value(command, "--length", "N", options.length, "Queries and keys")
      ->check(CLI::Range(1, int{jobs::kMaxTokens}));
  add_value(command, "--heads", "H", options.heads, "The number of heads")
      ->check(CLI::Range(1, attention::kMaxHeads));
  add_value(command, "--head-dim", "D", options.head_dim, "The size of a head")
      ->check(CLI::Range(1, attention::kMaxHeadDim));
  add_value(command, "--dtype", "TYPE", options.dtype, "bf16, fp16 or fp32 (default: bf16)")
      ->check(suggest({"bf16", "fp16", "fp32"}));
  add_value(command, "--bias", "KIND", options.bias, "shared, per-row or none (default: shared)")
      ->check(CLI::IsMember({"shared", "per-row", "none"}));
  command.add_flag("--backward", options.backward, "Take the backward pass");
  add_value(command, "--call", "LINE", options.call,
            "A line of a record, in place of the options above")
      ->excludes("--length", "--heads", "--head-dim", "--dtype", "--bias", "--backward");
  command.add_flag("--generic", options.generic, "Take the variant that serves any length");
  add_value(command, "--kernel", "TEXT", options.kernel,
            "Take the call's first kernel with TEXT in its name (default: the main one)");
  command.add_flag("--source", options.source, "Print the generated source");
  command.add_flag("--asm", options.assembly, "Print the instructions");
  add_value(command, "-o,--output", "FILE", options.output, "Save the code object");
}

const Registration kRegistration("inspect", "Show a kernel's resources, source or instructions",
                                 define);

}  // namespace attnjit::cli::inspect_command
