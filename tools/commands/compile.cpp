#include <filesystem>
#include <optional>
#include <set>

#include "command.hpp"
#include "frame/output.hpp"
#include "jit/code_object.hpp"
#include "jit/jit.hpp"
#include "jit/user/includes.hpp"
#include "runtime/recorder.hpp"
#include "runtime/usage.hpp"
#include "runtime/user_request.hpp"
#include "support/env.hpp"
#include "support/error.hpp"
#include "support/file.hpp"

namespace attnjit::cli::compile_command {

namespace fs = std::filesystem;

struct Options {
  std::string source;
  std::vector<std::string> archs;
  std::vector<std::string> defines;
  std::vector<std::string> include_folders;
  std::vector<std::string> compiler_options;
  std::vector<std::string> expressions;
  std::vector<std::string> more_expressions;
  std::string output;
};

std::vector<jit::Request> read_requests(const Options& options) {
  const fs::path path = options.source;
  jit::Request request{.source = jit::read_source(path),
                       .expressions = options.expressions,
                       .name = path == "-" ? "stdin" : path.filename()};
  for (const std::string& more : options.more_expressions) request.expressions.push_back(more);
  for (const std::string& define : options.defines) request.options.push_back("-D" + define);
  for (const std::string& option : options.compiler_options) request.options.push_back(option);
  const jit::SearchPath search{path == "-" ? "<stdin>" : path,
                               {options.include_folders.begin(), options.include_folders.end()}};
  request = runtime::user_request(std::move(request), search);

  std::vector<jit::Request> requests;
  for (const std::string& arch : options.archs) {
    requests.push_back(runtime::for_target(request, arch));
  }
  return requests;
}

// Adds to `results` as it goes.
void compile_all(const Options& options, const Context& context, Json& results) {
  if (!options.output.empty() && options.archs.size() > 1) {
    fail(ErrorCode::kInvalidArgument, "--output takes one code object: give one --arch");
  }
  if (options.output == "-" && context.json) {
    fail(ErrorCode::kInvalidArgument, "--output - and --json both need stdout");
  }
  const std::vector<jit::Request> requests = read_requests(options);

  // With no output, the code's only place is the cache, so it must get there.
  jit::Jit jit(
      jit::Options::from_environment(context.cache_dir, /*strict=*/options.output.empty()));
  std::optional<runtime::Recorder> recorder;
  if (const fs::path file = get_env_path("ATTNJIT_RECORD"); !file.empty()) recorder.emplace(file);
  Table table({"target", "kernel", "registers", "shared", "scratch", "code", "from"});
  std::set<std::pair<std::string, std::string>> symbols;
  for (const jit::Request& request : requests) {
    const jit::Code code = jit.get(request);
    runtime::note_use(code);
    if (recorder) recorder->note(request);
    const bool compiled = code.origin == jit::Origin::kCompiled;
    if (!code.log.empty()) print_status(code.log);
    if (options.output == "-") {
      write_result(code.bytes());
      return;
    }
    if (!options.output.empty()) write_file(options.output, code.bytes());

    Json kernels = Json::array();
    const std::vector<jit::KernelInfo> infos = jit::read_kernels(code.bytes());
    if (infos.empty()) print_warning(fmt::format("{} defines no kernel", request.name));
    for (const jit::KernelInfo& kernel : infos) {
      kernels.push_back(Json::object({{"kernel", kernel.name},
                                      {"vgprs", kernel.vgprs},
                                      {"lds_bytes", kernel.lds_bytes},
                                      {"scratch_bytes", kernel.scratch_bytes},
                                      {"code_bytes", kernel.code_bytes}}));
      table.add({request.target, kernel.name, std::to_string(kernel.vgprs),
                 format_bytes(kernel.lds_bytes), format_bytes(kernel.scratch_bytes),
                 format_bytes(kernel.code_bytes), compiled ? "compiler" : "cache"});
    }
    symbols.insert(code.symbols.begin(), code.symbols.end());
    results.push_back(Json::object({{"target", request.target},
                                    {"key", code.key().hex()},
                                    {"compiled", compiled},
                                    {"bytes", code.bytes().size()},
                                    {"kernels", kernels},
                                    {"symbols", code.symbols},
                                    {"log", code.log}}));
  }
  if (context.json) return;
  table.print();
  if (symbols.empty()) return;
  Table names({"expression", "symbol"});
  for (const auto& [expression, symbol] : symbols) names.add({expression, symbol});
  write_result("\n");
  names.print();
}

int run(const Options& options, const Context& context) {
  Json report = Json::object({{"code_objects", Json::array()}});
  try {
    compile_all(options, context, report["code_objects"]);
    if (context.json) report["symbols"] = Json(report["code_objects"][0]["symbols"]);
  } catch (const std::exception& error) {
    report["error"] = error.what();
    if (context.json) print_json(report);
    throw;
  }
  if (context.json) print_json(report);
  return kExitDone;
}

const Registration kRegistration(
    "compile", "Compile your own HIP or CUDA source through the cache", [](CLI::App& command) {
      Options& options = define_action(
          command, run,
          {"attnjit compile saxpy.hip --arch gfx942 -D BLOCK=256 --output saxpy.hsaco",
           "attnjit compile saxpy.hip --arch gfx90a,gfx942 -I include",
           "attnjit compile scale.hip --arch gfx942:xnack+ --instantiate 'scale<float>' --json"});
      command.add_option("SOURCE", options.source, "The source file, or - for stdin")->required();
      add_list(command, "--arch", "TARGET", options.archs, "Targets, such as gfx942 or H100")
          ->required();
      add_value(command, "-D,--define", "NAME=VALUE", options.defines, "Define a macro");
      add_value(command, "-I,--include-dir", "DIR", options.include_folders,
                "Look for headers here too");
      add_value(command, "-X,--option", "OPTION", options.compiler_options,
                "Pass an option to the compiler, as in --option=-ffast-math");
      CLI::Option* instantiate =
          add_value(command, "--instantiate", "EXPRESSION", options.expressions,
                    "Instantiate a template, such as 'scale<float>', and give its symbol");
      command.add_option("EXPRESSION", options.more_expressions, "More for --instantiate")
          ->needs(instantiate);
      add_value(command, "-o,--output", "FILE", options.output,
                "Write the code object to a file, or - for stdout");
    });

}  // namespace attnjit::cli::compile_command
