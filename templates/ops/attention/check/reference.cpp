#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

#include "support/env.hpp"
#include "templates/check/parallel.hpp"
#include "templates/ops/attention/check/spec.hpp"

namespace attnjit::templates::attention {
namespace {

void add_scaled(double* to, double factor, const Line& from) {
  for (size_t i = 0; i < from.size(); ++i) to[i] += factor * from[i];
}

using Matrix = std::vector<Line>;

Matrix transposed(const Matrix& matrix) {
  Matrix result(matrix.empty() ? 0 : matrix.front().size());
  for (const Line& row : matrix) {
    for (size_t i = 0; i < row.size(); ++i) result[i].push_back(row[i]);
  }
  return result;
}

// Every product takes this form, because its inner loop vectorises.
Line weighted_rows(const Matrix& matrix, const Line& weights) {
  Line result(matrix.front().size());
  for (size_t i = 0; i < matrix.size(); ++i) add_scaled(result.data(), weights[i], matrix[i]);
  return result;
}

struct Softmax {
  Line weights;
  double lse = -INFINITY;
  double slack = 0;
};

Softmax softmax(Line scores, bool exact) {
  double top = -INFINITY;
  for (const double score : scores) top = score > top || std::isnan(score) ? score : top;
  if (top == -INFINITY) return {Line(scores.size())};
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - top);
  for (double& score : scores) score /= sum;
  const bool coarse = !exact && std::fabs(top) > 32 && top > -9e8;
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
        bias_mutex_(bias_mutex) {
    index_[kHead] = static_cast<int64_t>(number % case_.heads);
    for (int key = 0; key < case_.keys; ++key) {
      k_.push_back(read(kK, key));
      v_.push_back(read(kV, key));
    }
    k_columns_ = transposed(k_);
    v_columns_ = transposed(v_);
  }

  void compute(int query) {
    const Line q = read(kQ, query);
    const Softmax p = softmax(scores(q, query), case_.logits == Logits::kShiftedExactly);
    Line out = weighted_rows(v_, p.weights);
    Line gate(case_.dim, 1.0);
    if (case_.gate) {
      gate = read(kGate, query);
      for (double& g : gate) g = sigmoid(g);
    }
    for (int i = 0; i < case_.dim; ++i) out[i] *= gate[i];
    store(kOut, query, out, p.slack);
    if (case_.lse) store(kLse, query, {p.lse}, p.slack);
    if (case_.backward) differentiate(query, q, p, out, gate);
  }

 private:
  Line read(Role role, int position) const {
    Index index = index_;
    index[kPosition] = position;
    Line line = tensors_[role].read_line(index);
    if (case_.precision == Precision::kBF16 && role <= kV) {
      for (double& value : line) value = round_to(DType::kBF16, static_cast<float>(value));
    }
    return line;
  }

  Line scores(const Line& q, int query) const {
    Line s = weighted_rows(k_columns_, q);
    const double scale = case_.effective_scale();
    for (double& score : s) score *= scale;
    if (tensors_.has(kBias)) add_scaled(s.data(), 1, read(kBias, query));
    if (!tensors_.has(kMask)) return s;
    const Line mask = read(kMask, query);
    for (size_t key = 0; key < s.size(); ++key) {
      double m = mask[key];
      if (case_.mask == DType::kBool) m = m != 0 ? 0 : kMaskedScore;
      if (m < kMaskedScore) m = kMaskedScore;
      if (m != 0) s[key] = static_cast<float>(s[key]) + static_cast<float>(m);
    }
    return s;
  }

  // Adds a multiple of `values` to a line of an output, which starts as zeros.
  void add(Role role, size_t line, double factor, const Line& values, double slack) {
    Expected& expected = reference_[role];
    add_scaled(&expected.values[line * values.size()], factor, values);
    expected.slack[line] = std::max(expected.slack[line], slack);
  }

  void store(Role role, int query, const Line& values, double slack) {
    add(role, number_ * case_.queries + query, 1, values, slack);
  }

  // Adds the outer product of `weights` and `values` to a gradient with a line for each key.
  void accumulate(Role role, const Line& weights, const Line& values, double slack) {
    for (int key = 0; key < case_.keys; ++key)
      add(role, number_ * case_.keys + key, weights[key], values, slack);
  }

  void accumulate_bias(int query, const Line& grad_scores, double slack) {
    const Index& shape = tensors_[kGradBias].placement().shape;
    Index index = index_;
    index[kPosition] = query;
    int64_t line = 0;
    for (int axis = 0; axis < kColumn; ++axis)
      line = line * shape[axis] + index[axis] % shape[axis];
    const std::scoped_lock lock(bias_mutex_);
    add(kGradBias, line, 1, grad_scores, slack);
  }

  void differentiate(int query, const Line& q, const Softmax& p, const Line& out,
                     const Line& gate) {
    Line grad = read(kGradOut, query);
    if (case_.gate) {
      Line grad_gate(case_.dim);
      for (int i = 0; i < case_.dim; ++i) grad_gate[i] = grad[i] * out[i] * (1 - gate[i]);
      store(kGradGate, query, grad_gate, p.slack);
    }
    for (int i = 0; i < case_.dim; ++i) grad[i] *= gate[i];
    accumulate(kGradV, p.weights, grad, p.slack);

    Line grad_scores = weighted_rows(v_columns_, grad);
    const double mean =
        std::inner_product(p.weights.begin(), p.weights.end(), grad_scores.begin(), 0.0);
    for (int key = 0; key < case_.keys; ++key) {
      grad_scores[key] = p.weights[key] * (grad_scores[key] - mean);
    }
    if (tensors_.has(kGradBias)) accumulate_bias(query, grad_scores, p.slack);

    const double scale = case_.effective_scale();
    for (double& value : grad_scores) value *= scale;
    store(kGradQ, query, weighted_rows(k_, grad_scores), p.slack);
    accumulate(kGradK, grad_scores, q, p.slack);
  }

  const Tensors& tensors_;
  const Spec& case_;
  size_t number_;
  Index index_;
  Reference& reference_;
  std::mutex& bias_mutex_;
  Matrix k_, v_, k_columns_, v_columns_;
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
    reference[role] = {Line(lines * tensors[role].placement().shape[kColumn]), Line(lines),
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
