#pragma once

#include <filesystem>

#include "jit/request.hpp"

namespace attnjit::jit {

std::string read_source(const std::filesystem::path& path);
std::vector<Header> gather_headers(std::string_view source, const std::filesystem::path& folder,
                                   const std::vector<std::string>& folders);

}  // namespace attnjit::jit
