#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "jit/user/macros.hpp"

// As much of a preprocessor as it takes to tell which files a text may include. No #if is
// evaluated, so the answer holds for every target and compiler.
namespace attnjit::jit {

struct Include {
  std::string operand;      // "a.h" or <a.h> with its marks, or else macros
  bool next = false;        // #include_next
  bool probe = false;       // __has_include
  bool from_macro = false;  // so macros count even between the marks

  bool computed() const {
    return from_macro || (!operand.starts_with('"') && !operand.starts_with('<'));
  }
};

struct Scan {
  std::vector<Include> includes;
  std::vector<std::string> conditions;  // what follows each #if and #elif
  std::string code;                     // all that is no directive, as one line
};

class Directives {
 public:
  // Gives the text's includes and conditions, and notes its macros.
  Scan read(std::string_view text);

  // Notes what follows a #define.
  void define(std::string_view definition);

  // Every "a.h" and <a.h> that the operand may stand for, under any choice among the definitions
  // noted so far.
  std::set<std::string> spellings(const Include& include) const;

  // The probes that macros may make of a condition, likewise.
  //
  // An include that is missed fails to compile, but a probe is just false. So for a probe, both of
  // these throw Error(kUnsupported) where they would have to give up.
  std::vector<Include> probes_behind_macros(std::string_view condition);

  // NVRTC takes a probe outside a directive too. Gives the code's uses of macros that may make one,
  // each of which counts as a condition.
  std::vector<std::string> conditions_in(std::string_view code);

 private:
  Macros macros_;
  Words probing_words_;                  // empty until it is needed, and after each new definition
  std::optional<Words> probing_macros_;  // likewise
};

}  // namespace attnjit::jit
