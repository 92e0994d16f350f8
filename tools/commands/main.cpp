#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "command.hpp"
#include "frame/output.hpp"
#include "run/witness.hpp"
#include "support/error.hpp"
#include "support/interrupt.hpp"

int main(int argc, char** argv) {
  using namespace attnjit;
  if (argc == 2 && argv[1] == run::Witness::kName) return run::Witness::answer_questions(argv[0]);
  clean_up_on_signals();
  try {
    cli::Words arguments(argv + std::min(argc, 1), argv + argc);
    if (argc > 0 && std::filesystem::path(argv[0]).filename() == "prewarm-cache") {
      arguments.insert(arguments.begin(), "prewarm");
    }
    const int status = cli::run_program(arguments);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      fail(ErrorCode::kStorage, "cannot write to standard output: {}", std::strerror(errno));
    }
    return status;
  } catch (const Error& error) {
    cli::print_error(error.what());
    const bool bad_input =
        error.code() == ErrorCode::kInvalidArgument || error.code() == ErrorCode::kUnsupported;
    return bad_input ? cli::kExitUsage : cli::kExitFailed;
  } catch (const std::exception& error) {
    cli::print_error(error.what());
    return cli::kExitFailed;
  }
}
