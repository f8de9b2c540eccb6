#include <kiln/ops/matmul.h>
#include <kiln/ops/reduction.h>

#include <algorithm>
#include <map>

#include "math/promotion.h"
#include "onnx_trace.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

/// A letter for each dimension. Those that "..." stands for get digits, counted down from the last so that they
/// broadcast.
using Labels = std::string;

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }
int64_t place(const Labels& labels, char label) { return static_cast<int64_t>(labels.find(label)); }

template <class Predicate>
Labels those_of(Labels labels, Predicate holds) {
  std::erase_if(labels, [&](char label) { return !holds(label); });
  return labels;
}

Labels digits(int64_t count) { return Labels("76543210").substr(Shape::kMaxRank - count); }

struct Term {
  Tensor tensor;
  Labels labels;

  /// With exactly these dimensions, in this order. Those that it lacks have size 1.
  Tensor arranged(const Labels& wanted) const {
    Shape order;
    Shape shape;
    for (const char label : wanted) {
      if (has(labels, label)) order.push_back(place(labels, label));
      shape.push_back(has(labels, label) ? tensor.size(order.back()) : 1);
    }
    return tensor.permute(order).reshape(shape);
  }

  /// Sums over the other dimensions.
  void keep_only(const Labels& wanted) {
    Shape summed;
    for (const char label : labels) {
      if (!has(wanted, label)) summed.push_back(place(labels, label));
    }
    if (!summed.empty()) tensor = sum(tensor, summed);
    labels = those_of(labels, [&](char label) { return has(wanted, label); });
  }
};

class Einsum {
 public:
  Einsum(std::string_view equation, const std::vector<Tensor>& operands) : equation_(equation) {
    std::string text(equation);
    std::erase(text, ' ');
    const size_t arrow = text.find("->");
    const std::string left = text.substr(0, arrow);
    check(std::ranges::count(left, ',') + 1 == std::ssize(operands),
          fmt::format("it is not for {} operands", operands.size()));
    Labels all;
    for (size_t i = 0, start = 0; i < operands.size(); ++i) {
      const size_t end = std::min(left.find(',', start), left.size());
      const int64_t rank = array_of("einsum", operands[i]).rank();
      const Labels labels = parse(left.substr(start, end - start), rank, true);
      check(std::ssize(labels) == rank, fmt::format("operand {} has shape {}", i, operands[i].shape()));
      terms_.push_back({operands[i], labels});
      all += labels;
      start = end + 1;
    }
    const int64_t unnamed = std::ranges::count_if(digits(Shape::kMaxRank), [&](char label) { return has(all, label); });
    if (arrow != std::string::npos) {
      output_ = parse(text.substr(arrow + 2), unnamed, false);
    } else {
      output_ = those_of(all, [&](char label) { return label > '9' && std::ranges::count(all, label) == 1; });
      std::ranges::sort(output_);
      output_.insert(0, digits(unnamed));
    }
    for (const char label : output_) {
      check(has(all, label) && std::ranges::count(output_, label) == 1,
            fmt::format("the result's {} must appear in an operand, and only once in the result", label));
    }
  }

  Tensor run() {
    DType dtype = DType::Bool;
    for (const Term& term : terms_) dtype = promote(dtype, term.tensor.dtype());
    for (const auto& [tensor, labels] : terms_) {
      for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
        if (tensor.size(axis) != 1) long_labels_ += labels[axis];
      }
    }
    for (Term& term : terms_) simplify(term, dtype);
    while (terms_.size() > 1) contract_smallest_pair();
    terms_[0].keep_only(output_);
    return terms_[0].arranged(output_);
  }

 private:
  void check(bool condition, const std::string& cause) const {
    require(condition, R"(einsum: in "{}", {})", equation_, cause);
  }

  /// "..." stands for `count` dimensions, less the letters if `counts_letters`.
  Labels parse(std::string text, int64_t count, bool counts_letters) const {
    const size_t dots = text.find("...");
    if (dots != std::string::npos) text.erase(dots, 3);
    const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
    check(std::ranges::all_of(text, is_letter), "each term must be letters, with at most one ...");
    if (dots != std::string::npos)
      text.insert(dots, digits(std::max<int64_t>(count - (counts_letters ? std::ssize(text) : 0), 0)));
    return text;
  }

  /// Takes the diagonal of a repeated label, and drops the dimensions of size 1, which broadcast.
  void simplify(Term& term, DType dtype) {
    auto& [tensor, labels] = term;
    tensor = tensor.to(dtype);
    for (const char label : Labels(labels)) {
      const auto first = place(labels, label);
      const auto last = static_cast<int64_t>(labels.rfind(label));
      if (first == last) continue;
      check(tensor.size(first) == tensor.size(last),
            fmt::format("{} repeats with the sizes {} and {}", label, tensor.size(first), tensor.size(last)));
      tensor = tensor.diagonal(0, first, last);
      labels.erase(last, 1).erase(first, 1).push_back(label);
    }
    for (int64_t axis = tensor.dim() - 1; axis >= 0; --axis) {
      const int64_t size = tensor.size(axis);
      // A trace must take the same steps for a batch of one as for any other.
      if (size == 1 && (!onnx::is_tracing() || has(long_labels_, labels[axis]))) {
        tensor = tensor.squeeze(axis);
        labels.erase(axis, 1);
        continue;
      }
      const int64_t known = sizes_.try_emplace(labels[axis], size).first->second;
      check(known == size,
            fmt::format("{} has the sizes {} and {}", labels[axis] > '9' ? Labels{labels[axis]} : "...", known, size));
    }
  }

  Shape sizes_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  Labels needed_after(size_t a, size_t b) const {
    Labels labels = output_;
    for (size_t i = 0; i < terms_.size(); ++i) {
      if (i != a && i != b) labels += terms_[i].labels;
    }
    return labels;
  }

  /// In a trace, the first two.
  void contract_smallest_pair() {
    std::tuple<double, size_t, size_t> best{INFINITY, 0, 1};
    for (size_t b = 1; b < terms_.size() && !onnx::is_tracing(); ++b) {
      for (size_t a = 0; a < b; ++a) {
        const Labels needed = needed_after(a, b);
        double elements = 1;
        for (const auto& [label, size] : sizes_) {
          if (has(needed, label) && has(terms_[a].labels + terms_[b].labels, label))
            elements *= static_cast<double>(size);
        }
        best = std::min(best, {elements, a, b});
      }
    }
    const auto [elements, a, b] = best;
    terms_[a] = contract(terms_[a], terms_[b], needed_after(a, b));
    terms_.erase(terms_.begin() + static_cast<int64_t>(b));
  }

  Term contract(Term a, Term b, const Labels& needed) const {
    a.keep_only(needed + b.labels);
    b.keep_only(needed + a.labels);
    const Labels batch = those_of(a.labels, [&](char label) { return has(b.labels, label) && has(needed, label); });
    const Labels summed = those_of(a.labels, [&](char label) { return !has(needed, label); });
    const Labels rows = those_of(a.labels, [&](char label) { return !has(b.labels, label); });
    const Labels columns = those_of(b.labels, [&](char label) { return !has(a.labels, label); });
    const Labels labels = batch + rows + columns;
    if (summed.empty()) return {a.arranged(labels) * b.arranged(labels), labels};
    const auto count = [&](const Labels& some) { return sizes_of(some).numel(); };
    const Tensor left = a.arranged(batch + rows + summed).reshape({count(batch), count(rows), count(summed)});
    const Tensor right = b.arranged(batch + summed + columns).reshape({count(batch), count(summed), count(columns)});
    return {matmul(left, right).reshape(sizes_of(labels)), labels};
  }

  std::string_view equation_;
  std::vector<Term> terms_;
  Labels output_;
  Labels long_labels_;  ///< Those whose size is not 1 in some term.
  std::map<char, int64_t> sizes_;
};

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  return Einsum(equation, operands).run();
}

}  // namespace kiln
