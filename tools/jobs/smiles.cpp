#include "jobs/smiles.hpp"

#include <set>

namespace attnjit::jobs {
namespace {

constexpr std::string_view kDigits = "0123456789";

// The symbols that may stand in brackets: the elements, the aromatic forms and the wildcard.
constexpr std::string_view kBracketSymbols =
    " H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se"
    " Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb"
    " Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm"
    " Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og b c n o p s as se si te * ";

class Parser {
 public:
  Parser(std::string_view smiles, const Location& where)
      : smiles_(smiles), rest_(smiles), where_(where) {}

  int64_t count() {
    while (!rest_.empty()) step();
    if (branches_ > 0) refuse("a '(' is never closed");
    if (!open_rings_.empty()) refuse(fmt::format("ring {} is never closed", *open_rings_.begin()));
    if (!after_atom_) refuse("it ends where an atom must follow");
    return heavy_atoms_;
  }

 private:
  void step() {
    const char c = rest_[0];
    if (c == '[') return bracket_atom();
    if (take("Cl") || take("Br") || take_one_of("BCNOPSFIbcnops*")) return add_atom(true);
    if (c == '%' || contains(kDigits, c)) return ring_bond();
    if (after_atom_ && take("(")) {
      ++branches_;
      after_atom_ = false;
      may_bond_ = true;
    } else if (after_atom_ && branches_ > 0 && take(")")) {
      --branches_;
    } else if (may_bond_ && (take("->") || take("<-") || take_one_of("-=#$:/\\.~"))) {
      take("\\");  // RDKit accepts a doubled backslash, which quoting often leaves behind
      after_atom_ = may_bond_ = false;
    } else {
      refuse_here();
    }
  }

  void add_atom(bool heavy) {
    heavy_atoms_ += heavy;
    after_atom_ = may_bond_ = any_atom_ = true;
  }

  // [isotope symbol chirality hydrogens charge :class]
  void bracket_atom() {
    take("[");
    take_all(kDigits);
    bool heavy = true;
    if (take("#")) {
      heavy = take_all(kDigits) != "1";
    } else {
      std::string_view symbol = rest_.substr(0, 2);
      if (!is_symbol(symbol)) symbol = rest_.substr(0, 1);
      if (!is_symbol(symbol)) refuse_here();
      take(symbol);
      heavy = symbol != "H";
    }
    if (!take_all("@").empty()) {
      if (take("TH") || take("AL") || take("SP") || take("TB") || take("OH")) take_all(kDigits);
    }
    for (const std::string_view mark : {"H", "+-", ":"}) {
      if (!take_all(mark).empty()) take_all(kDigits);
    }
    if (!take("]")) refuse_here();
    add_atom(heavy);
  }

  // 1, %12 or %(123)
  void ring_bond() {
    if (!any_atom_) refuse_here();
    std::string_view digits;
    if (take("%(")) {
      digits = take_all(kDigits);
      if (!take(")")) refuse_here();
    } else {
      digits = rest_.substr(0, 1);
      if (take("%")) digits = rest_.substr(0, 2);
      rest_.remove_prefix(digits.size());
    }
    const auto ring = parse_whole_number(digits);
    if (!ring) refuse("a '%' must be followed by a ring number");
    if (open_rings_.erase(*ring) == 0) open_rings_.insert(*ring);
    after_atom_ = may_bond_ = true;
  }

  static bool is_symbol(std::string_view symbol) {
    return contains(kBracketSymbols, fmt::format(" {} ", symbol));
  }

  bool take(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  bool take_one_of(std::string_view set) {
    return contains(set, rest_[0]) && take(rest_.substr(0, 1));
  }

  std::string_view take_all(std::string_view set) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_not_of(set));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail_at(where_, "{} is not valid SMILES: {}", quote(smiles_), cause);
  }

  [[noreturn]] void refuse_here() const {
    if (rest_.empty()) refuse("it is cut short");
    refuse(fmt::format("{} at character {} is out of place", quote(rest_.substr(0, 1)),
                       smiles_.size() - rest_.size() + 1));
  }

  std::string_view smiles_;
  std::string_view rest_;
  Location where_;
  int64_t heavy_atoms_ = 0;
  int64_t branches_ = 0;
  std::set<int64_t> open_rings_;
  bool any_atom_ = false;
  bool after_atom_ = false;
  bool may_bond_ = false;
};

}  // namespace

int64_t count_heavy_atoms(std::string_view smiles, const Location& where) {
  return Parser(smiles, where).count();
}

}  // namespace attnjit::jobs
