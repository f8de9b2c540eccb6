#include "exported/records.h"

#include <cmath>
#include <map>

namespace kiln::nn::exported {
namespace {

int64_t at_export(const json& size) {
  if (size.contains("as_int")) return integer_of(size["as_int"]);
  const json& formula = size.at("as_expr");
  return formula.contains("hint") && formula["hint"].contains("as_int") ? integer_of(formula["hint"]["as_int"]) : -1;
}

}  // namespace

std::pair<std::string, const json&> member_of(const json& record) {
  require(record.is_object() && record.size() == 1, "it is damaged: a union must have one member");
  return {record.begin().key(), record.begin().value()};
}

const json& list_at(const json& record, const char* key) {
  require(record.at(key).is_array(), "it is damaged: {} must be a list", key);
  return record[key];
}

int64_t integer_of(const json& number) {
  require(number.is_number_integer(), "it is damaged: a number must be an integer");
  return number.get<int64_t>();
}

double real_of(const json& number) {
  if (number == "Infinity") return HUGE_VAL;
  if (number == "-Infinity") return -HUGE_VAL;
  if (number == "NaN") return std::nan("");
  return number.get<double>();
}

const Encoding* encoding_of(const json& scalar_type) {
  const std::map<int64_t, std::string_view> names{
      {1, "U8"},    {2, "I8"},    {3, "I16"},  {4, "I32"},      {5, "I64"},      {6, "F16"},  {7, "F32"}, {8, "F64"},
      {12, "BOOL"}, {13, "BF16"}, {28, "U16"}, {29, "F8_E4M3"}, {30, "F8_E5M2"}, {34, "U32"}, {35, "U64"}};
  const auto found = names.find(integer_of(scalar_type));
  return found == names.end() ? nullptr : Encoding::named(found->second);
}

Description::Description(const json& record) : encoding(encoding_of(record.at("dtype"))) {
  constexpr int kStrided = 7;
  const json& all_sizes = list_at(record, "sizes");
  require(encoding != nullptr, "a complex or other unusual type");
  require(record.at("layout") == kStrided, "a sparse tensor");
  require(all_sizes.size() <= Shape::kMaxRank, "a tensor of more than {} dimensions", Shape::kMaxRank);
  for (size_t axis = 0; axis < all_sizes.size(); ++axis) {
    sizes.push_back(at_export(all_sizes[axis]));
    fixed.push_back(all_sizes[axis].contains("as_int") ? sizes.back() : -1);
    strides.push_back(at_export(record.at("strides").at(axis)));
  }
}

}  // namespace kiln::nn::exported
