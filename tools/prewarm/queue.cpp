#include "prewarm/queue.hpp"

#include <algorithm>
#include <map>

#include "jit/linker.hpp"
#include "templates/source.hpp"

namespace attnjit::prewarm {

using templates::Variant;

Queue::Queue(const std::vector<Variant>& kernels) {
  std::map<std::pair<const templates::Target*, size_t>, size_t> numbers;
  for (const Variant& kernel : kernels) {
    size_t number = groups_.size();
    if (kernel.target->vendor == templates::Vendor::kAmd) {
      const std::string source = templates::source(kernel);
      const auto shared = std::string_view(source).substr(0, source.rfind(jit::kLinkMarker));
      const size_t hash = std::hash<std::string_view>{}(shared);
      number = numbers.try_emplace({kernel.target, hash}, number).first->second;
    }
    if (number == groups_.size()) groups_.emplace_back();
    groups_[number].push_back(&kernel);
  }
}

const Variant* Queue::take(Group*& group) {
  const std::lock_guard lock(mutex_);
  if (groups_.empty()) return nullptr;
  if (group == nullptr || group->empty()) {
    group = started_ < groups_.size() ? &groups_[started_++]
                                      : &*std::ranges::max_element(groups_, {}, &Group::size);
  }
  if (group->empty()) return nullptr;
  const Variant* kernel = group->front();
  group->pop_front();
  return kernel;
}

}  // namespace attnjit::prewarm
