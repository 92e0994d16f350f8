#pragma once

#include <cstdint>
#include <string_view>

#include "jobs/text.hpp"

namespace attnjit::jobs {

// The atoms other than hydrogen and its isotopes. It checks the syntax, but not valences.
int64_t count_heavy_atoms(std::string_view smiles, const Location& where);

}  // namespace attnjit::jobs
