#pragma once

#include <array>
#include <bitset>
#include <span>

#include "templates/arguments.hpp"
#include "templates/variant.hpp"

namespace attnjit::templates {

// A plan depends on an address only through its remainder by one of these.
constexpr uintptr_t kTensorPeriod = 16, kWorkspacePeriod = 128;

constexpr size_t kMaxLaunches = 1 << 14;

// For each matrix, c = a b^T, which the caller computes between two launches. All three are dense
// and in the workspace: `data` is an offset there.
struct HostProduct {
  Tensor a, b, c;  // [matrices, m, k], [matrices, n, k] and [matrices, m, n]
  size_t launches_before;
};

// The kernels that one call launches, in order, on one stream. A call on empty tensors has none.
class Plan {
 public:
  explicit Plan(void* workspace = nullptr,
                std::pmr::memory_resource* memory = std::pmr::get_default_resource());

  Signature signature;
  Arguments arguments;
  std::bitset<kMaxTensors> outputs;  // the tensors that are written; they start as the schema's
  size_t workspace_bytes = 0;

  std::span<const Variant> variants() const { return variants_; }
  std::vector<Variant> distinct_variants() const;
  size_t parameter_number(size_t launch) const { return parameter_numbers_[launch]; }
  Parameter parameter(size_t launch) const { return arguments.at(parameter_number(launch)); }
  std::span<const HostProduct> products() const { return products_; }

  // ---- Launches ----

  // Adds a launch on the newest parameter.
  void add(const Variant& variant);

  // Adds a launch on a new parameter, which starts as zeros.
  template <typename Args>
  Args& launch(const Variant& variant) {
    Args& args = arguments.create<Args>();
    add(variant);
    return args;
  }

  // Adds an earlier launch again, on a copy of its parameter.
  template <typename Args>
  Args& repeat(size_t launch) {
    Args& args = arguments.copy<Args>(parameter_number(launch));
    add(Variant(variants_[launch]));
    return args;
  }

  // Adds all the launches of any operation's call. Its tensors are parts of this call's, or of the
  // workspace. What it takes of the workspace stays taken, until a Scratch around it ends.
  void call(const Target& target, const Problem& inner);

  // The call's packed tensor with this role. If it has none, adds the launches of the operation's
  // packing, on the tensors and scalars of the same names, and gives what they write.
  Tensor packed(const Target& target, const Problem& problem, int role);

  // Only if Problem::host_products.
  void add_product(const Tensor& a, const Tensor& b, const Tensor& c);

  // ---- The workspace ----

  // A new part, which starts on a multiple of kWorkspacePeriod.
  void* take(int64_t bytes);
  Tensor take(DType dtype, std::initializer_list<int64_t> shape);

  // What is taken while one of these lives is free again afterwards, for later launches.
  class Scratch {
   public:
    explicit Scratch(Plan& plan) : plan_(plan), taken_(plan.taken_) {}
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { plan_.taken_ = taken_; }

   private:
    Plan& plan_;
    size_t taken_;
  };

  // ---- Pointers in a parameter ----

  // Points a member at a new part of the workspace.
  template <typename T>
  void reserve(T*& member, int64_t bytes) {
    member = static_cast<T*>(take(bytes));
    arguments.note(member, kWorkspace);
  }

  // Points it at a tensor's first element, or at nothing if the tensor is absent.
  template <typename T>
  void bind(T*& member, const Tensor& tensor) {
    if (!tensor) return;
    member = static_cast<T*>(tensor.data);
    arguments.note(member, tensor.source);
  }

  // Sets it to a view of `source`.
  void bind(kernels::View& member, const kernels::View& view, int source = kWorkspace) {
    member = view;
    arguments.note(member.data, source);
  }

 private:
  friend Plan make_plan(const Target&, const Problem&, void*, std::pmr::memory_resource*);

  void check_and_plan(const Target& target, const Problem& given);
  void drop_empty_launches();

  uintptr_t workspace_;
  size_t taken_ = 0;
  std::pmr::vector<Variant> variants_;
  std::pmr::vector<uint32_t> parameter_numbers_;
  std::pmr::vector<HostProduct> products_;
};

// Checks the problem and plans it, allocating only from `memory`. `workspace` may be null if only
// the variants or the size are wanted. Throws an error that names the argument and the limit.
Plan make_plan(const Target& target, const Problem& problem, void* workspace,
               std::pmr::memory_resource* memory = std::pmr::get_default_resource());

// Memory on the stack for a plan of about ten launches. A longer one goes on in the heap.
class PlanMemory : public std::pmr::monotonic_buffer_resource {
 public:
  PlanMemory() : monotonic_buffer_resource(bytes_, sizeof bytes_) {}

 private:
  std::byte bytes_[32 << 10];
};

// The input that this output may be written over, if its strides allow that in this call; else -1.
int in_place_input(const Problem& problem, int output);

// Throws if one launch cannot have so many blocks.
uint32_t checked_blocks(double blocks);

struct LaunchShape {
  std::array<uint32_t, 3> grid;  // in blocks
  uint32_t threads;              // along x
};

// How to launch a variant of the plan, its generic variant, or either with another tile.
LaunchShape launch_shape(const Variant& variant, Parameter parameter);

// The dynamic shared memory to launch with. Always 0 on AMD, where the kernel declares it.
uint32_t dynamic_shared_bytes(const Variant& variant);

}  // namespace attnjit::templates
