#include "templates/check/trial.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "support/error.hpp"

namespace attnjit::harness {
namespace {

constexpr size_t kGuardBytes = 4096;

// The call of one pass, on allocations that start at base(role).
templates::Problem make_problem(const Case& c, int pass,
                                const std::function<std::byte*(int)>& base) {
  templates::Problem problem = c.problem;
  for (int role = 0; role < std::ssize(c.tensors); ++role) {
    const Placement& p = c.tensors[role];
    if (p && (p.passes >> pass & 1) != 0) problem.tensors[role] = p.view(base(role));
  }
  return problem;
}

// The lists of variants to run, one after the other.
std::vector<std::vector<Variant>> runs_of(const templates::Plan& plan, Lengths lengths) {
  std::vector<Variant> exact(plan.variants().begin(), plan.variants().end());
  std::vector<Variant> generic = exact;
  for (Variant& variant : generic) variant = generic_of(variant);
  if (lengths == Lengths::kExact) return {exact};
  if (lengths == Lengths::kGeneric) return {generic};
  return {exact, generic};
}

size_t workspace_bytes(const templates::Target& target, const Case& c) {
  size_t bytes = 0;
  for (int pass = 0; pass < c.passes(); ++pass) {
    bytes = std::max(bytes, dry_plan(target, c, pass).workspace_bytes);
  }
  return bytes;
}

}  // namespace

Trial::Trial(Executor& executor, const Case& c, bool guards)
    : executor_(executor),
      tensors_(executor, c, guards ? kGuardBytes : 0),
      reference_(c.reference(tensors_)),
      workspace_(executor, workspace_bytes(executor.target(), c) + 16, guards ? kGuardBytes : 0),
      runs_(c.seed) {
  for (int pass = 0; pass < c.passes(); ++pass) {
    // Each pass gets the end of the workspace, so that the guard follows the size it asked for.
    // It is aligned to 16 bytes and no more, which is all that a caller promises.
    const size_t spare = workspace_.size() - dry_plan(executor.target(), c, pass).workspace_bytes;
    templates::Problem problem =
        make_problem(c, pass, [&](int role) { return tensors_[role].allocation().data(); });
    if (c.in_place >= 0) problem.tensors[0] = problem.tensors[c.in_place];
    plans_.push_back(make_plan(executor.target(), problem, workspace_.data() + spare / 16 * 16));
  }
}

void Trial::launch(int pass, std::span<const Variant> variants, size_t first) {
  for (const Variant& variant : variants) executor_.launch(variant, plan(pass).parameter(first++));
}

void Trial::check(int pass, std::span<const Variant> variants, Result& result) {
  const Case& c = tensors_.test_case();
  std::vector<int> outputs;
  for (int role = 0; role < std::ssize(c.tensors); ++role) {
    if (tensors_.has(role) && c.tensors[role].written_in == pass) outputs.push_back(role);
  }
  for (const int role : outputs) {
    if (c.sampled && !first_bits_[role]) tensors_[role].poison_everywhere();
    tensors_[role].poison();
  }
  if (c.in_place >= 0) {
    std::vector<std::byte> input(tensors_[0].allocation().size());
    executor_.download(input.data(), tensors_[0].allocation().data(), input.size());
    executor_.upload(tensors_[c.in_place].allocation().data(), input.data(), input.size());
  }
  // A kernel may count on neither: all ones are NaNs.
  const std::byte rubbish{static_cast<uint8_t>(runs_++ % 2 == 0 ? 0x00 : 0xff)};
  workspace_.fill({&rubbish, 1});

  launch(pass, variants);

  for (const int role : outputs) {
    Operand& output = tensors_[role];
    output.download();
    const bool first = !first_bits_[role];
    check_writes(role, first, result);
    if (first) {
      first_bits_[role] = output.pages();
    } else if (first_bits_[role] == output.pages()) {
      continue;
    } else {
      result.failures.push_back(fmt::format("{} has other bits than at first", c.name_of(role)));
    }
    if (reference_[role].values.empty()) continue;
    const Comparison& found = result.comparisons.emplace_back(compare(tensors_, reference_, role));
    if (!found.failure.empty()) {
      result.failures.push_back(fmt::format("{} {}", c.name_of(role), found.failure));
    }
  }
  check_surroundings(result);
}

void Trial::check_writes(int role, bool first, Result& result) const {
  const Case& c = tensors_.test_case();
  const Operand& output = tensors_[role];
  for (const Index& line : tensors_.lines(role)) {
    if (output.written_in_line(line) == output.placement().shape[kColumn]) continue;
    result.failures.push_back(
        fmt::format("{} was not written at {}", c.name_of(role), describe_line(line)));
    return;
  }
  if (c.sampled && !first) return;
  const int64_t written = c.sampled ? output.written_on_device() : output.written_in_pages();
  if (written != output.placement().elements()) {
    result.failures.push_back(fmt::format("{} has {} elements, but {} places were written",
                                          c.name_of(role), output.placement().elements(), written));
  }
}

void Trial::check_surroundings(Result& result) const {
  if (!workspace_.guards_intact()) result.failures.emplace_back("the workspace was overrun");
  const Case& c = tensors_.test_case();
  for (int role = 0; role < std::ssize(c.tensors); ++role) {
    if (!tensors_.has(role)) continue;
    if (!tensors_[role].allocation().guards_intact()) {
      result.failures.push_back(fmt::format("{} was overrun", c.name_of(role)));
    }
    if (c.tensors[role].written_in < 1 && !c.sampled && !tensors_[role].matches_device()) {
      result.failures.push_back(fmt::format("the input {} was changed", c.name_of(role)));
    }
  }
}

templates::Plan dry_plan(const templates::Target& target, const Case& c, int pass) {
  alignas(256) static std::byte nowhere[256];
  return make_plan(target, make_problem(c, pass, [](int) { return +nowhere; }), nullptr);
}

void check_relocation(const templates::Target& target, const Case& c, int pass) {
  // Each source moves by a multiple of this, which no two paddings differ by.
  constexpr uintptr_t kStep = (uintptr_t{1} << 36) + 4096;
  templates::Addresses from, to;
  for (size_t source = 0; source < from.size(); ++source) {
    from[source] = uintptr_t{1} << 44;
    to[source] = from[source] + (source + 1) * kStep;
  }
  const auto plan_at = [&](const templates::Addresses& at) {
    const auto base = [&](int source) { return reinterpret_cast<std::byte*>(at[source]); };
    return make_plan(target, make_problem(c, pass, base), base(templates::kWorkspace));
  };
  const templates::Plan before = plan_at(from), after = plan_at(to);
  templates::MovableArguments moved;
  moved.assign(before.arguments);
  moved.relocate(from, to);
  for (size_t i = 0; i < before.variants().size(); ++i) {
    const Variant& variant = before.variants()[i];
    const size_t bytes = variant.spec().source(variant).parameter_bytes;
    for (size_t at = 0; at < bytes; at += sizeof at) {
      const auto word = [&](templates::Parameter parameter) {
        uintptr_t value;
        std::memcpy(&value, parameter.bytes + at, sizeof value);
        return value;
      };
      const uintptr_t old = word(before.parameter(i)), wanted = word(after.parameter(i));
      const uintptr_t found = word(moved.at(before.parameter_number(i)));
      if (found == wanted || (found == old && (wanted - old) % kStep != 0)) continue;
      fail(ErrorCode::kInternal,
           "the plan has not noted the source of the pointer at byte {} of launch {}, of {}", at, i,
           variant.role());
    }
  }
}

std::vector<Variant> variants_needed(const templates::Target& target, const Case& c,
                                     Lengths lengths) {
  std::vector<Variant> all;
  for (int pass = 0; pass < c.passes(); ++pass) {
    for (const auto& run : runs_of(dry_plan(target, c, pass), lengths)) {
      all.insert(all.end(), run.begin(), run.end());
    }
  }
  return all;
}

size_t bytes_needed(const templates::Target& target, const Case& c) {
  size_t bytes = workspace_bytes(target, c);
  for (const Placement& p : c.tensors) bytes += p.extent * size_of(p.dtype);
  return bytes;
}

Result run_case(Executor& executor, const Case& c, Lengths lengths, bool guards) {
  Trial trial(executor, c, guards);
  Result result;
  for (int pass = 0; pass < c.passes(); ++pass) {
    check_relocation(executor.target(), c, pass);
    const auto runs = runs_of(trial.plan(pass), lengths);
    for (size_t i = 0; i < runs.size(); ++i) {
      trial.check(pass, runs[i], result);
      if (result.passed()) continue;
      if (i > 0) result.failures.front().insert(0, "with the generic variants, ");
      return result;
    }
  }
  return result;
}

}  // namespace attnjit::harness
