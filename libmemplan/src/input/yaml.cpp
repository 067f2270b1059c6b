#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <unordered_map>
#include <unordered_set>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/tree_builder.h"
#include "input/document.h"

namespace memplan {
namespace {

Value typed(const std::string& plain) {
  if (same_ignoring_case(plain, "true")) return true;
  if (same_ignoring_case(plain, "false")) return false;
  const std::optional<double> number = parse_number(plain);
  if (!number) return plain;
  constexpr double exact = 0x1p53;
  const bool whole = plain.find_first_of(".eE") == std::string::npos && std::abs(*number) <= exact;
  return whole ? Value(static_cast<std::int64_t>(*number)) : Value(*number);
}

// Works from the parser's events and not its nodes, so that aliases are counted as they expand.
class YamlEvents : public YAML::EventHandler {
 public:
  explicit YamlEvents(TreeBuilder& tree) : tree_(tree) {}

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add({}, mark.line + 1, anchor); }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchored_.find(anchor);
    if (found == anchored_.end()) tree_.fail(mark.line + 1, "an alias stands inside its own anchor");
    tree_.count_copy(found->second, mark.line + 1);
    tree_.add(found->second, mark.line + 1);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    if (tree_.expects_key()) {
      key_ = text;
      tree_.key(text, mark.line + 1);
      return;
    }
    // 2.10 is not 2.1 when it is a version.
    const bool is_version = key_.starts_with("versions.") || (!open_.empty() && open_.back().key == "versions");
    const bool plain = tag != "!" && !tag.ends_with(":str") && !is_version;
    add(plain ? typed(text) : Value(text), mark.line + 1, anchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Value::Array{}, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Value::Object{}, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    YAML::anchor_t anchor;
    std::string key;
  };

  void open(Value container, const YAML::Mark& mark, YAML::anchor_t anchor) {
    tree_.open(std::move(container), mark.line + 1);
    open_.push_back({anchor, std::move(key_)});
    key_.clear();
  }

  void close() {
    Value container = tree_.close();
    const int line = container.line();
    if (container.find("<<") != nullptr) container = merged(std::move(*container.get<Value::Object>()));
    add(std::move(container), line, open_.back().anchor);
    open_.pop_back();
  }

  void add(Value value, int line, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      tree_.count_copy(value, line);
      anchored_[anchor] = value;
    }
    tree_.add(std::move(value), line);
  }

  // The mapping's own keys win, and then the earlier of those merged in.
  Value::Object merged(Value::Object object) const {
    Value::Object result;
    Value::Array bases;
    for (auto& [name, value] : object) {
      if (name != "<<") {
        result.emplace_back(std::move(name), std::move(value));
      } else if (auto* several = value.get<Value::Array>()) {
        for (Value& base : *several) bases.push_back(std::move(base));
      } else {
        bases.push_back(std::move(value));
      }
    }
    std::unordered_set<std::string> seen;
    for (const Value::Member& member : result) seen.insert(member.first);
    for (Value& base : bases) {
      auto* members = base.get<Value::Object>();
      if (members == nullptr) tree_.fail(base.line(), "'<<' can merge only mappings");
      for (Value::Member& member : *members) {
        if (seen.insert(member.first).second) result.push_back(std::move(member));
      }
    }
    return result;
  }

  TreeBuilder& tree_;
  std::unordered_map<YAML::anchor_t, Value> anchored_;
  std::vector<Open> open_;
  std::string key_;  // the last one read
};

// Stops after `most` documents.
Value::Array parse_documents(std::string_view text, const std::string& source, std::vector<std::string>* warnings,
                             std::size_t most) {
  TreeBuilder tree(source, warnings);
  if (text.size() > limits::yaml_bytes) {
    tree.fail(0, fmt::format("larger than the limit of {} KiB for YAML", limits::yaml_bytes >> 10));
  }
  std::istringstream stream{std::string(text)};
  try {
    YAML::Parser parser(stream);
    YamlEvents events(tree);
    Value::Array documents;
    while (documents.size() < most && parser.HandleNextDocument(events)) documents.push_back(tree.take());
    return documents;
  } catch (const YAML::Exception& error) {
    const std::size_t line_start = text.rfind('\n', std::max(error.mark.pos, 1) - 1) + 1;
    const std::string_view line = text.substr(line_start);
    const bool tabbed = line.substr(0, line.find_first_not_of(" \t")).find('\t') != std::string_view::npos;
    const std::string what = quote(tabbed ? "indent with spaces, not tabs" : error.msg);
    tree.fail(error.mark.line + 1, "not valid YAML: " + what.substr(1, what.size() - 2));
  }
}

}  // namespace

Value parse_yaml(std::string_view text, const std::string& source, std::vector<std::string>* warnings) {
  Value::Array documents = parse_documents(text, source, warnings, 2);
  if (documents.size() > 1 && !documents[1].is_null()) {
    throw InputError(place(source, documents[1].line()) + ": a second YAML document");
  }
  return documents.empty() ? Value{} : std::move(documents[0]);
}

Value::Array parse_yaml_stream(std::string_view text, const std::string& source, std::vector<std::string>* warnings) {
  Value::Array documents = parse_documents(text, source, warnings, limits::settings + 1);
  if (documents.size() > limits::settings) {
    throw InputError(fmt::format("{}: more than the limit of {} documents", place(source, 0), limits::settings));
  }
  return documents;
}

}  // namespace memplan
