#include "base/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/limits.h"
#include "base/text.h"
#include "base/tree_builder.h"

namespace memplan {
namespace {

using Json = nlohmann::ordered_json;

std::size_t end_of_string(std::string_view text, std::size_t at) {
  for (++at; at < text.size(); ++at) {
    if (text[at] == '"') return at + 1;
    if (text[at] == '\\') ++at;
  }
  return text.size();
}

// Where the comment that starts at `at` ends; `at` itself if none starts there.
std::size_t end_of_comment(std::string_view text, std::size_t at) {
  const std::string_view rest = text.substr(at);
  if (rest.starts_with("//") || rest.starts_with('#')) return std::min(text.find('\n', at), text.size());
  if (!rest.starts_with("/*")) return at;
  const std::size_t close = text.find("*/", at + 2);
  return close == std::string_view::npos ? text.size() : close + 2;
}

// The same text as strict JSON, line for line.
std::string made_strict(std::string_view text) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 5> python_words = {
      {{"True", "true"}, {"False", "false"}, {"None", "null"}, {"NaN", R"("NaN")"}, {"Infinity", "1e308"}}};
  std::string strict;
  strict.reserve(text.size());
  std::size_t last_token = std::string::npos;
  for (std::size_t at = 0; at < text.size();) {
    const char c = text[at];
    if (c == ' ' || c == '\n' || c == '\t' || c == '\r') {
      strict += text[at++];
      continue;
    }
    if (const std::size_t end = end_of_comment(text, at); end != at) {
      strict.append(std::count(text.begin() + at, text.begin() + end, '\n'), '\n') += ' ';
      at = end;
      continue;
    }
    if ((c == '}' || c == ']') && last_token != std::string::npos && strict[last_token] == ',')
      strict[last_token] = ' ';
    last_token = strict.size();
    std::string_view token = text.substr(at, c == '"' ? end_of_string(text, at) - at : 1);
    std::size_t length = token.size();
    if (c >= 'A' && c <= 'Z') {
      for (const auto& [word, replacement] : python_words) {
        if (!text.substr(at).starts_with(word)) continue;
        token = replacement;
        length = word.size();
      }
    }
    strict += token;
    at += length;
  }
  return strict;
}

// The comma or bracket that ends the member of an object which starts at `at`; the text's size if none does.
std::size_t end_of_member(std::string_view text, std::size_t at) {
  for (int depth = 0; at < text.size(); at = text[at] == '"' ? end_of_string(text, at) : at + 1) {
    const bool closes = text[at] == '}' || text[at] == ']';
    if (depth == 0 && (closes || text[at] == ',')) return at;
    depth += closes ? -1 : static_cast<int>(text[at] == '{' || text[at] == '[');
  }
  return text.size();
}

bool spells(std::string_view token, const std::string& key) {
  if (token.find('\\') == std::string_view::npos) return token == '"' + key + '"';
  return Json::parse(token, nullptr, false) == key;
}

// Feeds the parser, and notes the line of the last character that was not a line end.
struct LineCounter {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char* at;
  int* noted_line;
  int line = 1;

  reference operator*() const { return *at; }
  bool operator==(const LineCounter& other) const { return at == other.at; }
  LineCounter& operator++() {
    if (*at++ == '\n') {
      ++line;
    } else {
      *noted_line = line;
    }
    return *this;
  }
};

// nlohmann's SAX interface.
struct Events {
  TreeBuilder tree;
  int line = 1;

  bool add(Value value) {
    tree.add(std::move(value), line);
    return true;
  }
  bool open(Value container) {
    tree.open(std::move(container), line);
    return true;
  }
  bool close() {
    Value container = tree.close();
    const int first_line = container.line();
    tree.add(std::move(container), first_line);
    return true;
  }

  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return std::in_range<std::int64_t>(value) ? add(value) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(Value::Object{}); }
  bool start_array(std::size_t /*size*/) { return open(Value::Array{}); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string& name) {
    tree.key(name, line);
    return true;
  }
  bool parse_error(std::size_t /*position*/, const std::string& token, const Json::exception& error) const {
    std::string_view what = error.what();
    const std::size_t dash = what.find(" - ");
    what.remove_prefix(dash != std::string_view::npos ? dash + 3 : what.find("] ") + 2);
    what = what.substr(0, std::min(what.find("; last read"), what.find(" parsing '")));
    const std::string_view tail =
        std::string_view(token).substr(token.size() - std::min<std::size_t>(token.size(), 30));
    tree.fail(line, fmt::format("not valid JSON: {}{}", what, token.empty() ? "" : ", near " + quote(tail)));
  }
};

// A Value as nlohmann's tree. Destroying a full container of theirs allocates, which ends the process if memory has run
// out, so this tree is built in place and emptied from its leaves.
class JsonTree {
 public:
  JsonTree() = default;
  JsonTree(const JsonTree&) = delete;
  JsonTree& operator=(const JsonTree&) = delete;
  ~JsonTree() { empty(root_); }

  const Json& fill(const Value& value) {
    fill(root_, value);
    return root_;
  }

 private:
  static void fill(Json& node, const Value& value) {
    if (const auto* flag = value.get<bool>()) {
      node = *flag;
    } else if (const auto* integer = value.get<std::int64_t>()) {
      node = *integer;
    } else if (const auto* real = value.get<double>()) {
      node = *real;
    } else if (const auto* text = value.get<std::string>()) {
      node = *text;
    } else if (const auto* array = value.get<Value::Array>()) {
      auto& items = (node = Json::value_t::array).get_ref<Json::array_t&>();
      items.reserve(array->size());
      for (const Value& item : *array) fill(items.emplace_back(), item);
    } else if (const auto* object = value.get<Value::Object>()) {
      auto& members = (node = Json::value_t::object).get_ref<Json::object_t&>();
      members.reserve(object->size());
      for (const auto& [key, member] : *object) fill(members.emplace_back(key, nullptr).second, member);
    }
  }

  static void empty(Json& node) {
    if (!node.is_structured()) return;
    for (Json& child : node) empty(child);
    node.clear();
  }

  Json root_;
};

}  // namespace

Value parse_json(std::string_view text, const std::string& source, std::vector<std::string>* warnings) {
  Events events{TreeBuilder(source, warnings)};
  if (text.size() > limits::json_bytes) {
    events.tree.fail(0, fmt::format("larger than the limit of {} MiB", limits::json_bytes >> 20));
  }
  if (text.find('\0') != std::string_view::npos) events.tree.fail(0, "not valid JSON: it holds a NUL byte");
  const std::string strict = made_strict(text);
  Json::sax_parse(LineCounter{strict.data(), &events.line}, LineCounter{strict.data() + strict.size(), &events.line},
                  &events);
  return events.tree.take();
}

std::string to_json(const Value& value, int indent) {
  return JsonTree().fill(value).dump(indent > 0 ? indent : -1, ' ', false, Json::error_handler_t::replace);
}

std::string json_member_text(std::string_view text, const std::string& key) {
  const std::string strict = made_strict(text);
  const std::string_view object = trim(strict);
  if (!object.starts_with('{')) return "";
  for (std::size_t start = 1, end = 0; (end = end_of_member(object, start)) < object.size(); start = end + 1) {
    const std::string_view member = trim(object.substr(start, end - start));
    const std::string_view name = member.substr(0, end_of_string(member, 0));
    if (const std::string_view rest = trim(member.substr(name.size())); rest.starts_with(':') && spells(name, key)) {
      std::string value(trim(rest.substr(1)));
      // The parser passes over a byte-order mark, and stops at a NUL.
      if (value.starts_with('\xef') || value.find('\0') != std::string::npos || !Json::accept(value)) break;
      std::ranges::replace_if(
          value, [](char c) { return c == '\n' || c == '\r'; }, ' ');
      return value;
    }
    if (object[end] != ',') break;
  }
  return "";
}

}  // namespace memplan
