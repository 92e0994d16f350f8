#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "jit/macros.hpp"

// As much of a preprocessor as it takes to tell which files a text may include. No #if is
// evaluated, so the answer holds for every target and compiler.
namespace attnjit::jit {

struct Include {
  std::string operand;  // "a.h" or <a.h> with its marks, or else macros
  bool next = false;    // #include_next
  bool probe = false;   // __has_include

  bool computed() const { return !operand.starts_with('"') && !operand.starts_with('<'); }
};

class Directives {
 public:
  // Gives the text's includes, and notes its macros.
  std::vector<Include> read(std::string_view text);

  // Notes what follows a #define.
  void define(std::string_view definition);

  // Every "a.h" and <a.h> that the operand may stand for, under any choice among the definitions
  // noted so far.
  std::set<std::string> spellings(const Include& include) const;

 private:
  Macros macros_;
};

}  // namespace attnjit::jit
