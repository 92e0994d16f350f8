#pragma once

#include "command.hpp"
#include "jit/jit.hpp"
#include "runtime/driver.hpp"

namespace attnjit::cli {

// Prints the end of `attnjit bench`: one block of Markdown, short enough for a bug report. It has
// no path, and nothing that names a user or a machine. `results` are those of `bench --json`.
void print_bench_report(const runtime::Device& device, jit::Jit& jit, const std::string& settings,
                        const Json& results, const Words& failures);

}  // namespace attnjit::cli
