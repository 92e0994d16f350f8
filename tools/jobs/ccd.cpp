#include "jobs/ccd.hpp"

#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "jobs/limits.hpp"
#include "jobs/text.hpp"
#include "support/embedded.hpp"

namespace attnjit {
std::span<const EmbeddedFile> ccd_files();
}

namespace attnjit::jobs {
namespace {

// The table's layout is described in its header.
std::unordered_map<std::string_view, Component> load_table() {
  std::unordered_map<std::string_view, Component> table;
  Component component;
  for (Lines lines(ccd_files()[0].bytes, "ccd_atoms.txt"); lines.next();) {
    const auto words = split(lines.text(), " ");
    if (words[0] != "=") {
      for (const std::string_view code : words) table.emplace(code, component);
      continue;
    }
    const auto number = [&](int i) {
      return static_cast<int>(parse_whole_number(words.at(i)).value());
    };
    const auto flag = [&](char c) { return contains(words.at(3), c); };
    component = {number(1), number(2), flag('m'), flag('x'), flag('p'),
                 flag('f'), flag('o'), flag('s'), flag('a'), flag('n')};
  }
  return table;
}

// Takes mmCIF a piece at a time, as the full dictionary is too large to hold.
class CifReader {
 public:
  explicit CifReader(std::string_view source) : where_{source, 0} {}

  void feed(std::string_view piece) {
    for (size_t end; (end = piece.find('\n')) != std::string_view::npos;) {
      read_line(line_ += piece.substr(0, end));
      line_.clear();
      piece.remove_prefix(end + 1);
    }
    line_ += piece;
    if (line_.size() > kMaxLineBytes) fail_at(where_, "the next line is too long for mmCIF");
  }

  Components finish() {
    read_line(line_);
    end_block();
    if (components_.empty()) {
      fail_at({where_.source}, "found no _chem_comp_atom records; expected a dictionary in mmCIF");
    }
    return std::move(components_);
  }

 private:
  static constexpr size_t kMaxLineBytes = 1 << 20;
  static constexpr std::string_view kLinkAtoms[] = {"N",   "C",   "OXT", "P",
                                                    "O3'", "OP3", "O3P", "O1"};
  enum class Field : uint8_t { kOther, kType, kName, kElement, kLeaving };

  void read_line(std::string_view line) {
    if (++where_.line == 1 && line.starts_with("\ufeff")) line.remove_prefix(3);
    if (line.starts_with(';')) {  // opens or closes a value of many lines
      in_text_ = !in_text_;
      if (in_text_) read_value(trim(line.substr(1)));
      line.remove_prefix(1);
    }
    const auto is_space = [](char c) { return c == ' ' || c == '\t' || c == '\r'; };
    for (size_t at = 0; !in_text_ && at < line.size() && line[at] != '#'; ++at) {
      if (is_space(line[at])) continue;
      const size_t begin = at;
      const bool quoted = line[begin] == '"' || line[begin] == '\'';
      const auto closed = [&] {
        return !quoted || (at > begin + 1 && line[at - 1] == line[begin]);
      };
      while (at < line.size() && !(is_space(line[at]) && closed())) ++at;
      if (!closed()) fail_at(where_, "a quote is never closed");
      quoted ? read_value(line.substr(begin + 1, at - begin - 2))
             : read_word(line.substr(begin, at - begin));
    }
  }

  void read_word(std::string_view word) {
    if (word.starts_with("data_")) {
      end_block();
      code_ = upper_case(word.substr(5));
    } else if (word == "loop_") {
      end_table();
      in_loop_ = true;
    } else if (word.starts_with('_')) {
      if (values_ > 0) end_table();
      fields_.push_back(field_of(lower_case(word)));
    } else {
      read_value(word);
    }
  }

  static Field field_of(std::string_view tag) {
    if (tag == "_chem_comp.type") return Field::kType;
    if (tag == "_chem_comp_atom.atom_id") return Field::kName;
    if (tag == "_chem_comp_atom.type_symbol") return Field::kElement;
    if (tag == "_chem_comp_atom.pdbx_leaving_atom_flag") return Field::kLeaving;
    return Field::kOther;
  }

  void read_value(std::string_view value) {
    if (fields_.empty()) fail_at(where_, "{} is not mmCIF: a value needs a tag", quote(value));
    const Field field = fields_[values_++ % fields_.size()];
    if (field == Field::kType) type_ = lower_case(value);
    if (field == Field::kElement) element_ = upper_case(value);
    if (field == Field::kLeaving) leaving_ = value == "Y" || value == "y";
    if (field == Field::kName) {
      for (const std::string_view name : kLinkAtoms) {
        if (value == name) link_atoms_.insert(name);
      }
      component_.oxt_is_first |= atoms_++ == 0 && value == "OXT";
      is_link_oxygen_ = value == "OXT" || value == "OP3";
    }
    if (in_loop_ && values_ % fields_.size() == 0) end_atom();
  }

  void end_atom() {
    if (element_.empty()) return;
    const bool heavy = element_ != "H" && element_ != "D";
    component_.heavy_atoms += heavy;
    component_.leaving_atoms += heavy && leaving_;
    component_.marks_leaving |= leaving_;
    others_leave_ |= heavy && leaving_ && !is_link_oxygen_;
    element_.clear();
    leaving_ = false;
  }

  void end_table() {
    if (in_loop_ && !fields_.empty() && values_ % fields_.size() != 0) {
      fail_at(where_, "the loop before this line ends in the middle of a row");
    }
    fields_.clear();
    values_ = 0;
    in_loop_ = false;
  }

  void end_block() {
    end_table();
    end_atom();  // a lone atom has no loop
    const auto has = [&](std::string_view name) { return link_atoms_.contains(name); };
    const auto is = [&](std::string_view word) { return contains(type_, word); };
    const bool one_leaves = component_.leaving_atoms == 1 && !others_leave_;
    component_.has_oxt = has("OXT");
    component_.has_op3 = has("OP3");
    component_.has_o3p = has("O3P");
    component_.sugar_with_o1 = is("saccharide") && has("O1");
    component_.usual_amino_acid = one_leaves && is("peptide") && type_ != "peptide-like" &&
                                  has("N") && has("C") && has("OXT");
    component_.usual_nucleotide =
        one_leaves && (is("dna") || is("rna")) && has("P") && has("O3'") && has("OP3");
    if (component_.heavy_atoms > 0) components_[code_] = component_;
    component_ = {};
    atoms_ = 0;
    type_.clear();
    link_atoms_.clear();
    others_leave_ = false;
  }

  Location where_;
  std::string line_;
  bool in_text_ = false;
  Components components_;

  // The current table: a loop, or one tag and its value.
  std::vector<Field> fields_;
  size_t values_ = 0;
  bool in_loop_ = false;

  // The current component and atom.
  std::string code_;
  Component component_;
  int64_t atoms_ = 0;
  std::string type_;
  std::set<std::string_view> link_atoms_;
  bool others_leave_ = false;
  bool is_link_oxygen_ = false;
  std::string element_;
  bool leaving_ = false;
};

}  // namespace

std::optional<Component> find_builtin_component(std::string_view code) {
  static const auto table = load_table();
  const auto found = table.find(code);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

Components read_components(const std::filesystem::path& path) {
  const std::string source = source_name(path);
  CifReader reader(source);
  read_pieces(path, kMaxDictionaryBytes, [&](std::string_view piece) {
    reader.feed(piece);
    return true;
  });
  return reader.finish();
}

Components parse_components(std::string_view text, std::string_view source) {
  CifReader reader(source);
  reader.feed(text);
  return reader.finish();
}

}  // namespace attnjit::jobs
