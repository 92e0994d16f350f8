// What an operation takes. Its tables drive the checks of a call, and the C API publishes them.
#pragma once

#include <array>
#include <limits>
#include <string>
#include <string_view>

#include "templates/signature.hpp"
#include "templates/target.hpp"

namespace attnjit::templates {

struct TensorSpec {
  enum Trait : uint8_t {
    kOutput = 1 << 0,
    kUpdated = 1 << 1,  // read and written
    kOptional = 1 << 2,
    kBroadcast = 1 << 3,       // any dimension may be 1, or missing from the front
    kBroadcastBatch = 1 << 4,  // so may those of "..."
    kAligned = 1 << 5,         // lines are dense, and start at multiples of 16 bytes
    kDense = 1 << 6,           // contiguous, from a multiple of 16 bytes on
  };

  std::string_view name;  // empty for a role that the operation leaves unused

  // A word for each dimension: a number, a name or a product, such as "... n n heads*head_dim". A
  // leading "..." is any number of dimensions. A name, and "...", is the same wherever it stands. A
  // scalar or a field of that name has its value too.
  std::string_view shape;
  int traits = 0;

  // A dtype's name, "float" for any of the three, "mask" for those or bool, or the name of the
  // tensor whose dtype it has.
  std::string_view dtype = "float";

  std::string_view replaced_by;  // a call with that tensor, such as a packed form, lacks this one
  std::string_view in_place_of;  // this output may be the very memory of that input

  constexpr bool has(int any_of) const { return (traits & any_of) != 0; }
  constexpr bool is_written() const { return has(kOutput | kUpdated); }
};

struct ScalarSpec {
  enum Kind : uint8_t { kReal, kFlag, kCount };

  std::string_view name;
  Kind kind = kReal;
  double usual = 0;  // what 0 stands for
  double lowest = kind == kReal ? std::numeric_limits<double>::lowest() : 0;
  double highest = kind == kReal   ? std::numeric_limits<double>::max()
                   : kind == kFlag ? 1
                                   : std::numeric_limits<int32_t>::max();
};

// The tensors of the operation that packs: those that `packed` replaces, and that as the output.
// Each keeps its role.
template <size_t kCount>
constexpr std::array<TensorSpec, kCount> packing_tensors(const TensorSpec (&tensors)[kCount],
                                                         std::string_view packed) {
  std::array<TensorSpec, kCount> result{};
  for (size_t i = 0; i < kCount; ++i) {
    if (tensors[i].name != packed && tensors[i].replaced_by != packed) continue;
    result[i] = tensors[i];
    result[i].replaced_by = "";
    if (tensors[i].name == packed) result[i].traits = TensorSpec::kOutput | TensorSpec::kDense;
  }
  return result;
}

// The role of the tensor of that name, and the index of a scalar; -1 if there is none.
int find_tensor(const Operation& operation, std::string_view name);
int find_scalar(const Operation& operation, std::string_view name);

// Checks the problem against its operation's schema and fields, and returns its signature. Throws
// an error that names the argument and the limit. Afterwards the problem has its extents, its
// scalars have their defaults, and a tensor that was broadcast has its full shape.
//
// A field has the extent or the scalar of its name. Failing that, a switch says whether the tensor
// of its name is there, and another type is that tensor's. The dtype is that of the first tensor.
Signature check_call(const Target& target, Problem& problem);

// The dtype and shape of an output, given the inputs. It is dense, and its data is null.
Tensor output_of(const Target& target, const Problem& problem, int role);

// Gives the problem every output that it needs and lacks, at an address that stands for any.
void add_missing_outputs(const Target& target, Problem& problem);

// A call with this signature, on dense tensors at such an address: those that it needs, and the
// `optional` ones. An extent that neither a field nor `extents` gives is 1, and any length is 64.
Problem example_call(const Target& target, const Signature& signature, const Extents& extents = {},
                     std::initializer_list<std::string_view> optional = {});

// The tables as JSON, as attnjit_schema() describes it.
std::string schema_text(const Operation& operation);

}  // namespace attnjit::templates
