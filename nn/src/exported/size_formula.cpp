#include "exported/size_formula.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <functional>

#include "require.h"

namespace kiln::nn::exported {
namespace {

using Function = double (*)(double, double);

template <class Operation>
double apply(double a, double b) {
  return static_cast<double>(Operation()(a, b));
}
double floor_quotient(double a, double b) { return std::floor(a / b); }
double modulo(double a, double b) { return a - (b * floor_quotient(a, b)); }
double power(double a, double b) { return std::pow(a, b); }
double larger(double a, double b) { return std::max(a, b); }
double smaller(double a, double b) { return std::min(a, b); }

struct Infix {
  std::string_view sign;
  int level;
  Function function;
};

constexpr int kComparison = 3;
constexpr int kPower = 6;
// A sign comes before those that it starts with.
constexpr std::array<Infix, 15> kInfixes{{
    {"or ", 1, apply<std::logical_or<>>},
    {"and ", 2, apply<std::logical_and<>>},
    {"==", kComparison, apply<std::equal_to<>>},
    {"!=", kComparison, apply<std::not_equal_to<>>},
    {"<=", kComparison, apply<std::less_equal<>>},
    {">=", kComparison, apply<std::greater_equal<>>},
    {"<", kComparison, apply<std::less<>>},
    {">", kComparison, apply<std::greater<>>},
    {"+", 4, apply<std::plus<>>},
    {"-", 4, apply<std::minus<>>},
    {"**", kPower, power},
    {"*", 5, apply<std::multiplies<>>},
    {"//", 5, floor_quotient},
    {"/", 5, apply<std::divides<>>},
    {"%", 5, modulo},
}};

struct Named {
  std::string_view names;
  Function function;
  bool is_unary = false;
};

constexpr std::array<Named, 15> kFunctions{{
    {" Add ", apply<std::plus<>>},
    {" Mul ", apply<std::multiplies<>>},
    {" Pow PowByNatural math.pow ", power},
    {" FloorDiv CleanDiv ", floor_quotient},
    {" Rational IntTrueDiv FloatTrueDiv ", apply<std::divides<>>},
    {" Mod PythonMod ", modulo},
    {" Max max torch.sym_max ", larger},
    {" Min min torch.sym_min ", smaller},
    {" Integer ToFloat float torch.sym_float ", [](double a, double) { return a; }, true},
    {" TruncToInt int math.trunc ", [](double a, double) { return std::trunc(a); }, true},
    {" FloorToInt floor math.floor ", [](double a, double) { return std::floor(a); }, true},
    {" CeilToInt ceiling math.ceil ", [](double a, double) { return std::ceil(a); }, true},
    {" RoundToInt round ", [](double a, double) { return std::nearbyint(a); }, true},
    {" Abs abs ", [](double a, double) { return std::abs(a); }, true},
    {" math.sqrt torch._sym_sqrt ", [](double a, double) { return std::sqrt(a); }, true},
}};

}  // namespace

class SizeFormula::Parser {
 public:
  Parser(SizeFormula& formula, std::string_view text, FunctionRef<size_t(const std::string&)> variable)
      : formula_(formula), text_(text), rest_(text), variable_(variable) {
    expression(0);
    expect(rest_.empty());
  }

 private:
  void expression(int lowest) {
    constexpr int kMostNesting = 64;
    expect(++depth_ <= kMostNesting);
    operand();
    for (int last = 0;;) {
      skip("");
      const auto* next = std::ranges::find_if(kInfixes, [&](const Infix& one) { return rest_.starts_with(one.sign); });
      if (next == kInfixes.end() || next->level < lowest) break;
      expect(std::exchange(last, next->level) != kComparison || next->level != kComparison);
      skip(next->sign);
      expression(next->level == kPower ? kPower : next->level + 1);
      add({next->function});
    }
    --depth_;
  }

  void operand() {
    if (skip("(")) {
      expression(0);
      expect(skip(")"));
    } else if (const bool negates = skip("-"); negates || skip("not ")) {
      add({});
      expression(negates ? kPower : kComparison);
      add({negates ? apply<std::minus<>> : apply<std::equal_to<>>});
    } else if (skip("Symbol('")) {
      add_variable(through("'"));
      through(")");
    } else if (rest_.starts_with("L[")) {
      const std::string_view start = rest_;
      through("()");
      if (rest_.starts_with('[')) through("]");
      add_variable(start.substr(0, start.size() - rest_.size()));
    } else if (const bool is_true = skip("True"); is_true || skip("False")) {
      add({.number = is_true ? 1.0 : 0.0});
    } else if (!rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_[0])) != 0) {
      double number = 0;
      rest_ = {std::from_chars(rest_.begin(), rest_.end(), number).ptr, rest_.end()};
      add({.number = number});
    } else {
      call(fmt::format(" {} ", through("(")));
    }
  }

  void call(const std::string& name) {
    const auto* named =
        std::ranges::find_if(kFunctions, [&](const Named& one) { return one.names.find(name) != std::string::npos; });
    expect(named != kFunctions.end());
    expression(0);
    if (named->is_unary) add({}), add({named->function});
    while (!named->is_unary && skip(",")) expression(0), add({named->function});
    expect(skip(")"));
  }

  bool skip(std::string_view word) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  /// What comes before `end`.
  std::string_view through(std::string_view end) {
    const size_t place = rest_.find(end);
    expect(place != std::string_view::npos);
    return std::exchange(rest_, rest_.substr(place + end.size())).substr(0, place);
  }

  void add(const Term& term) { formula_.terms_.push_back(term); }
  void add_variable(std::string_view name) {
    formula_.variables_.push_back(variable_(std::string(name)));
    add({.number = static_cast<double>(formula_.variables_.back()), .is_variable = true});
  }
  void expect(bool holds) const { require(holds, "the condition on sizes {:.200?}", text_); }

  SizeFormula& formula_;
  std::string_view text_;
  std::string_view rest_;
  FunctionRef<size_t(const std::string&)> variable_;
  int depth_ = 0;
};

SizeFormula::SizeFormula(std::string_view text, FunctionRef<size_t(const std::string&)> variable) {
  const Parser parser(*this, text, variable);
}

double SizeFormula::operator()(const std::vector<double>& variables) const {
  std::vector<double> stack;
  for (const Term& term : terms_) {
    if (term.function == nullptr) {
      stack.push_back(term.is_variable ? variables[static_cast<size_t>(term.number)] : term.number);
      continue;
    }
    const double second = stack.back();
    stack.pop_back();
    stack.back() = term.function(stack.back(), second);
  }
  return stack.back();
}

}  // namespace kiln::nn::exported
