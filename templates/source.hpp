#pragma once

#include <string>
#include <vector>

#include "templates/variant.hpp"

namespace attnjit::templates {

// Changes whenever the meaning of Args or of a launch shape does.
constexpr int kKernelAbiVersion = 1;

// The kernel's symbol, readable in a profiler.
std::string kernel_name(const Variant& variant);

// A complete translation unit, with no #include: the configuration, then the templates.
std::string source(const Variant& variant);

// The templates' part of source(), which all lengths of one kernel and target share.
std::string template_text(const Variant& variant);

// Options for hiprtc or NVRTC, apart from the one that names the architecture.
std::vector<std::string> compile_options(const Target& target);

}  // namespace attnjit::templates
