#include "json_object.h"

#include <set>

#include "require.h"
#include "utf8.h"

namespace kiln {
namespace {

using nlohmann::json;

/// A first pass that builds nothing, for the faults that a parsed document would hide or be slow to show.
class Screen final : public json::json_sax_t {
 public:
  explicit Screen(const JsonRules& rules) : rules_(rules) {}

  bool start_object(size_t /*size*/) override { return enter(); }
  bool start_array(size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(std::string& key) override {
    require(keys_.back().insert(key).second, "{} has the key \"{}\" twice", rules_.subject, key);
    return true;
  }
  bool parse_error(size_t position, const std::string& /*token*/, const json::exception& /*error*/) override {
    fail("{} is not valid JSON near byte {}", rules_.subject, rules_.first_byte + position);
  }

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(json::binary_t& /*value*/) override { return true; }

 private:
  bool enter() {
    require(keys_.size() < rules_.most_nesting, "{} is nested deeper than the limit of {} levels", rules_.subject,
            rules_.most_nesting);
    keys_.emplace_back();
    return true;
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  JsonRules rules_;
  std::vector<std::set<std::string>> keys_;
};

}  // namespace

json parse_json_object(std::string_view text, const JsonRules& rules) {
  Screen screen(rules);
  json::sax_parse(text, &screen);
  json document = json::parse(text);
  require(document.is_object(), "{} is not a JSON object", rules.subject);
  return document;
}

bool is_utf8(std::string_view text) {
  try {
    nlohmann::json(text).dump();
    return true;
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

}  // namespace kiln
