#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <numeric>
#include <span>

#include "selftest/parallel.hpp"
#include "support/env.hpp"
#include "templates/ops/attention/check/spec.hpp"

namespace attnjit::templates::attention {
namespace {

using Vector = std::vector<double>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

void add_scaled(double* to, double factor, const double* from, size_t count) {
  for (size_t i = 0; i < count; ++i) to[i] += factor * from[i];
}

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// The keys or the values of one head.
class Matrix {
 public:
  Matrix(size_t rows, size_t columns)
      : rows_(rows), columns_(columns), by_row_(rows * columns), by_column_(rows * columns) {}

  void set_row(size_t row, const Vector& values) {
    for (size_t i = 0; i < columns_; ++i) {
      by_row_[row * columns_ + i] = by_column_[i * rows_ + row] = values[i];
    }
  }

  Vector times(const Vector& x) const {
    Vector result(rows_);
    for (size_t i = 0; i < columns_; ++i) {
      add_scaled(result.data(), x[i], &by_column_[i * rows_], rows_);
    }
    return result;
  }

  Vector weighted_rows(const Vector& weights) const {
    Vector result(columns_);
    for (size_t i = 0; i < rows_; ++i) {
      add_scaled(result.data(), weights[i], &by_row_[i * columns_], columns_);
    }
    return result;
  }

 private:
  size_t rows_, columns_;
  Vector by_row_, by_column_;
};

struct Softmax {
  Vector weights;
  double lse = -kInfinity;
  double slack = 0;
};

Softmax softmax(Vector scores) {
  double top = -kInfinity;
  for (const double score : scores) top = score > top || std::isnan(score) ? score : top;
  if (top == -kInfinity) return {Vector(scores.size())};
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - top);
  for (double& score : scores) score /= sum;
  const bool coarse = std::fabs(top) > 32 && top > -9e8;
  return {std::move(scores), top + std::log(sum), coarse ? std::fabs(top) * 0x1p-22 : 0};
}

// One head of one row.
class Head {
 public:
  Head(const Spec& c, const Tensors& tensors, size_t number, Reference& reference,
       std::mutex& bias_mutex)
      : tensors_(tensors),
        case_(c),
        number_(number),
        index_(tensors.rows()[number / case_.heads]),
        reference_(reference),
        bias_mutex_(bias_mutex),
        k_(case_.keys, case_.dim),
        v_(case_.keys, case_.dim) {
    index_[kHead] = static_cast<int64_t>(number % case_.heads);
    for (int key = 0; key < case_.keys; ++key) {
      k_.set_row(key, read(kK, key));
      v_.set_row(key, read(kV, key));
    }
  }

  void compute(int query) {
    const Vector q = read(kQ, query);
    const Softmax p = softmax(scores(q, query));
    Vector out = v_.weighted_rows(p.weights);
    Vector gate(case_.dim, 1.0);
    if (case_.gate) {
      gate = read(kGate, query);
      for (double& g : gate) g = 1 / (1 + std::exp(-g));
    }
    for (int i = 0; i < case_.dim; ++i) out[i] *= gate[i];
    store(kOut, query, out, p.slack);
    if (case_.lse) store(kLse, query, {p.lse}, p.slack);
    if (case_.backward) differentiate(query, q, p, out, gate);
  }

 private:
  Vector read(Role role, int position) const {
    Index index = index_;
    index[kPosition] = position;
    Vector line(tensors_[role].placement().shape[kColumn]);
    tensors_[role].read_line(index, line);
    if (case_.precision == Precision::kBF16 && role <= kV) {
      for (double& value : line) value = round_to(DType::kBF16, static_cast<float>(value));
    }
    return line;
  }

  Vector scores(const Vector& q, int query) const {
    Vector s = k_.times(q);
    const double scale = case_.effective_scale();
    for (double& score : s) score *= scale;
    if (tensors_.has(kBias)) add_scaled(s.data(), 1, read(kBias, query).data(), s.size());
    if (!tensors_.has(kMask)) return s;
    const Vector mask = read(kMask, query);
    for (size_t key = 0; key < s.size(); ++key) {
      double m = mask[key];
      if (case_.mask == DType::kBool) m = m != 0 ? 0 : kMaskedScore;
      if (m < kMaskedScore) m = kMaskedScore;
      if (m != 0) s[key] = static_cast<float>(s[key]) + static_cast<float>(m);
    }
    return s;
  }

  void store(Role role, int query, const Vector& values, double slack) {
    const size_t line = number_ * case_.queries + query;
    std::ranges::copy(values, &reference_[role].values[line * values.size()]);
    reference_[role].slack[line] = slack;
  }

  // Adds the outer product of `weights` and `values` to a gradient with a line for each key.
  void accumulate(Role role, const Vector& weights, const Vector& values, double slack) {
    Expected& expected = reference_[role];
    for (size_t key = 0; key < weights.size(); ++key) {
      const size_t line = number_ * weights.size() + key;
      add_scaled(&expected.values[line * values.size()], weights[key], values.data(),
                 values.size());
      expected.slack[line] = std::max(expected.slack[line], slack);
    }
  }

  void accumulate_bias(int query, const Vector& grad_scores, double slack) {
    const Index& shape = tensors_[kGradBias].placement().shape;
    Index index = index_;
    index[kPosition] = query;
    int64_t line = 0;
    for (int axis = 0; axis < kColumn; ++axis)
      line = line * shape[axis] + index[axis] % shape[axis];
    Expected& expected = reference_[kGradBias];
    const std::scoped_lock lock(bias_mutex_);
    add_scaled(&expected.values[line * case_.keys], 1, grad_scores.data(), case_.keys);
    expected.slack[line] = std::max(expected.slack[line], slack);
  }

  void differentiate(int query, const Vector& q, const Softmax& p, const Vector& out,
                     const Vector& gate) {
    Vector grad = read(kGradOut, query);
    if (case_.gate) {
      Vector grad_gate(case_.dim);
      for (int i = 0; i < case_.dim; ++i) grad_gate[i] = grad[i] * out[i] * (1 - gate[i]);
      store(kGradGate, query, grad_gate, p.slack);
    }
    for (int i = 0; i < case_.dim; ++i) grad[i] *= gate[i];
    accumulate(kGradV, p.weights, grad, p.slack);

    Vector grad_scores = v_.times(grad);
    const double mean = dot(p.weights, grad_scores);
    for (int key = 0; key < case_.keys; ++key) {
      grad_scores[key] = p.weights[key] * (grad_scores[key] - mean);
    }
    if (tensors_.has(kGradBias)) accumulate_bias(query, grad_scores, p.slack);

    const double scale = case_.effective_scale();
    for (double& value : grad_scores) value *= scale;
    store(kGradQ, query, k_.weighted_rows(grad_scores), p.slack);
    accumulate(kGradK, grad_scores, q, p.slack);
  }

  const Tensors& tensors_;
  const Spec& case_;
  size_t number_;
  Index index_;
  Reference& reference_;
  std::mutex& bias_mutex_;
  Matrix k_, v_;
};

double forward_bound(DType dtype) {
  return dtype == DType::kBF16 ? 4e-3 : dtype == DType::kF16 ? 6e-4 : 1e-5;
}

double error_bound(const Spec& c, int role) {
  double bound = forward_bound(c.precision == Precision::kBF16 ? DType::kBF16 : c.dtype);
  if (c.precision == Precision::kTF32) bound = 1e-3;
  if (role == kGradBias) bound = std::max(bound, forward_bound(c.bias));
  return role == kOut ? bound : 2 * bound;
}

}  // namespace

Reference compute_reference(const Spec& c, const Tensors& tensors) {
  Reference reference(kRoles);
  for (int role = kOut; role < kRoles; ++role) {
    if (!tensors.has(role) || role == kStats) continue;
    const size_t lines = tensors.lines(role).size();
    reference[role] = {Vector(lines * tensors[role].placement().shape[kColumn]), Vector(lines),
                       error_bound(c, role), role == kLse};
    // With one key, the gradients through the scores cancel.
    if (role >= kGradQ && role != kGradGate && c.keys == 1) reference[role].measured_by = kGradV;
  }
  const size_t heads = tensors.rows().size() * c.heads;
  const bool worth_threads = heads * c.queries * c.keys > 1'000'000;
  std::mutex bias_mutex;
  parallel_for(heads, worth_threads ? usable_cores() : 1, [&](size_t number) {
    Head head(c, tensors, number, reference, bias_mutex);
    for (int query = 0; query < c.queries; ++query) head.compute(query);
  });
  return reference;
}

}  // namespace attnjit::templates::attention
