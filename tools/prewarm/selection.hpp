#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "templates/variant.hpp"

// Which kernels a prewarm is about.
namespace attnjit::prewarm {

// The targets with these names, without repeats. With no names, those of the GPUs present;
// `warn` hears of each that cannot be served.
std::vector<const templates::Target*> choose_targets(
    const std::vector<std::string>& names, const std::function<void(std::string_view)>& warn);

std::vector<std::string> names_of(const std::vector<const templates::Target*>& targets);

// One of `count` equal parts of the work.
struct Shard {
  int index = 0;
  int count = 1;
};

// Reads "I/N". Schedulers count from 0 or from 1, so N/N is the same as 0/N.
Shard parse_shard(std::string_view text);

// The shard's part of the kernels that the calls need, without repeats, generic ones first. Neither
// the order of the arguments nor the state of a cache changes which shard a kernel is in.
std::vector<templates::Variant> select_kernels(const std::vector<const templates::Target*>& targets,
                                               const std::vector<templates::Signature>& calls,
                                               Shard shard);

}  // namespace attnjit::prewarm
