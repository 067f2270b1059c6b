#include "families/learned/profile.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "base/limits.h"
#include "base/text.h"
#include "families/family_file.h"
#include "families/learned/operations.h"

namespace memplan::learned {
namespace {

// Reads one key of an object, and names it in each error.
class KeyReader {
 public:
  KeyReader(const Fields& fields, std::string_view key) : fields_(fields), key_(key) {}

  [[noreturn]] void fail(const std::string& what) const { fields_.fail(key_, what); }

  std::span<const Value> list(const Value& value, std::size_t least = 0) const {
    const auto* items = value.get<Value::Array>();
    if (items == nullptr || items->size() < least) fail("has something else where a list must be");
    return *items;
  }
  std::span<const Value> list() const {
    return fields_.has(key_) ? list(fields_.value(key_)) : std::span<const Value>();
  }

  std::span<const Value::Member> members() const {
    return fields_.has(key_) ? std::span(fields_.get<Value::Object>(key_, "an object"))
                             : std::span<const Value::Member>();
  }

  std::size_t index(const Value& value, std::size_t end) const {
    const auto* number = value.get<std::int64_t>();
    if (number == nullptr || *number < 0 || static_cast<std::size_t>(*number) >= end)
      fail(fmt::format("has something else where a number below {} must be", end));
    return static_cast<std::size_t>(*number);
  }

  int tensor(const Value& value) const { return static_cast<int>(index(value, limits::learned_tensors)); }

  Expression expression(const Value& value, std::vector<std::string>& names) const {
    try {
      return {value, names};
    } catch (const InputError& error) {
      fail(error.what());
    }
  }

  std::vector<Expression> expressions(std::span<const Value> values, std::vector<std::string>& names) const {
    std::vector<Expression> read;
    read.reserve(values.size());
    for (const Value& value : values) read.push_back(expression(value, names));
    return read;
  }

  std::vector<Fields> objects() const {
    std::vector<Fields> read;
    for (const Value& item : list()) {
      if (item.get<Value::Object>() == nullptr) fail("must be a list of objects");
      read.emplace_back(item, fields_.file());
    }
    return read;
  }

 private:
  const Fields& fields_;
  std::string_view key_;
};

Expression condition_in(const Fields& fields, std::string_view key, Profile& profile) {
  return fields.has(key) ? KeyReader(fields, key).expression(fields.value(key), profile.fields) : Expression();
}

std::vector<std::string> names_or_none(const Fields& fields, std::string_view key) {
  return fields.has(key) ? fields.names(key) : std::vector<std::string>();
}

std::vector<std::pair<std::string, std::string>> texts_in(const Fields& fields) {
  std::vector<std::pair<std::string, std::string>> texts;
  for (const auto& [key, unread] : fields.members()) texts.emplace_back(key, fields.text(key));
  return texts;
}

Program program_in(const KeyReader& ops, const Value& json, Profile& profile) {
  Program program;
  const auto tensors = [&](const Value& numbers) {
    std::vector<int> read;
    for (const Value& number : ops.list(numbers)) {
      read.push_back(number.is_null() ? no_tensor : ops.tensor(number));
      program.tensors = std::max(program.tensors, static_cast<std::size_t>(read.back() + 1));
    }
    return read;
  };
  for (const Value& op : ops.list(json)) {
    const std::span<const Value> parts = ops.list(op, 3);
    const Operation* operation = operation_named(plain_text(parts[0]));
    if (operation == nullptr) ops.fail(fmt::format("has the op {}, which memplan lacks", quote(plain_text(parts[0]))));
    program.steps.push_back(
        {operation, tensors(parts[1]), tensors(parts[2]), ops.expressions(parts.subspan(3), profile.fields)});
  }
  return program;
}

NamedTensors tensors_in(const Fields& fields, std::string_view key, Program& program) {
  const KeyReader reader(fields, key);
  NamedTensors named;
  for (const auto& [name, number] : reader.members()) {
    named.emplace_back(name, reader.tensor(number));
    program.tensors = std::max(program.tensors, static_cast<std::size_t>(named.back().second + 1));
  }
  return named;
}

Case case_in(const Fields& fields, Profile& profile) {
  fields.allow({"takes", "reads", "when", "checks", "ops", "gives"});
  Case read{.when = condition_in(fields, "when", profile),
            .program = KeyReader(fields, "ops").index(fields.value("ops"), profile.programs.size())};
  Program& program = profile.programs[read.program];
  if (fields.has("takes")) read.takes = fields.get<std::string>("takes", "text");
  read.reads = tensors_in(fields, "reads", program);
  read.gives = tensors_in(fields, "gives", program);
  const KeyReader checks(fields, "checks");
  for (const Value& check : checks.list()) {
    const std::span<const Value> pair = checks.list(check, 2);
    read.checks.emplace_back(checks.index(pair[0], program.steps.size() + 1),
                             checks.expression(pair[1], profile.fields));
  }
  return read;
}

std::vector<Weight> weights_in(const Fields& fields, std::string_view key, Profile& profile) {
  const KeyReader reader(fields, key);
  const std::vector<std::string> in_fp32 = names_or_none(fields, "in_fp32");
  std::vector<Weight> weights;
  for (const auto& [name, sizes] : reader.members()) {
    const std::span<const Value> stated = reader.list(sizes, key == "buffers" ? 1 : 0);
    weights.push_back({name, reader.expressions(stated, profile.fields), std::ranges::count(in_fp32, name) > 0});
  }
  return weights;
}

Form form_in(const Fields& fields, Profile& profile) {
  fields.allow({"when", "class", "kind", "parameters", "in_fp32", "buffers", "transposed", "count", "children"});
  Form form{.when = condition_in(fields, "when", profile),
            .class_name = fields.text("class"),
            .parameters = weights_in(fields, "parameters", profile),
            .buffers = weights_in(fields, "buffers", profile),
            .transposed = fields.has("transposed") && fields.flag("transposed"),
            .children = names_or_none(fields, "children")};
  if (fields.has("count")) form.count = condition_in(fields, "count", profile);
  if (fields.has("kind")) {
    form.kind = fields.choice<Kind>(
        "kind",
        {{"linear", Kind::linear}, {"embedding", Kind::embedding}, {"norm", Kind::norm}, {"experts", Kind::experts}});
  }
  return form;
}

void read_modules(const Fields& fields, Profile& profile) {
  const KeyReader ops(fields, "ops");
  for (const Value& program : ops.list()) profile.programs.push_back(program_in(ops, program, profile));
  const Fields modules = fields.object("modules");
  const Fields routers = fields.object("routers");
  for (const auto& [path, unread] : modules.members()) {
    const Fields module = modules.object(path);
    module.allow({"is", "does"});
    if (std::cmp_greater(std::ranges::count(path, '.'), limits::nesting)) modules.fail(path, "lies too deep");
    Pattern pattern{.path = path, .router_result = routers.has(path) ? routers.text(path) : ""};
    for (const Fields& form : KeyReader(module, "is").objects()) pattern.forms.push_back(form_in(form, profile));
    for (const Fields& each : KeyReader(module, "does").objects()) pattern.cases.push_back(case_in(each, profile));
    profile.patterns.emplace(path, std::move(pattern));
  }
}

// Last, since all else says which fields there are.
void read_field_rules(const Fields& fields, Profile& profile) {
  const Fields rules = fields.object("fields");
  for (const std::string& name : profile.fields) {
    const KeyReader reader(rules, name);
    const Value& rule = rules.value(name);
    const auto* parts = rule.get<Value::Array>();
    if (parts != nullptr && parts->size() == 3 && parts->front() == Value("each")) {
      profile.rules.push_back(
          {reader.expression((*parts)[1], profile.keys), reader.expression((*parts)[2], profile.keys)});
    } else {
      profile.rules.push_back({std::nullopt, reader.expression(rule, profile.keys)});
    }
  }
  const Fields defaults = fields.object("defaults");
  for (const std::string& key : profile.keys)
    profile.defaults.push_back(defaults.has(key) ? defaults.value(key) : Value());
}

}  // namespace

const Pattern& Profile::pattern(std::string_view path) const {
  const auto found = patterns.find(path);
  if (found == patterns.end()) throw InputError(fmt::format("{}: modules: lacks {}", place(file, 0), quote(path)));
  return found->second;
}

std::shared_ptr<const Profile> read_profile(const Fields& fields) {
  auto profile = std::make_shared<Profile>(Profile{
      .file = fields.file(),
      .name = fields.text("name"),
      .transformers = version_in(fields, "transformers"),
      .layer_class = fields.text("layer_class"),
      .other_layer_classes = fields.names("other_layer_classes"),
      .lora_targets = fields.names("lora_targets"),
      .lora_rejects = names_or_none(fields, "lora_rejects"),
      .flash = fields.flag("flash"),
      .checkpointing = fields.flag("checkpointing"),
      .tensor_parallel_plan = fields.flag("tensor_parallel_plan"),
      .auto_class_drops_towers = fields.flag("auto_class_drops_towers"),
      .decoder = fields.text("decoder"),
      .embedding = fields.text("embedding"),
      .layers = fields.text("layers"),
      .final_norm = fields.text("final_norm"),
      .head = fields.text("head"),
      .towers = fields.names("towers"),
      .decoder_takes = fields.text("decoder_takes"),
      .fp32_always = fields.names("fp32_always"),
      .fp32_under_fp16 = fields.names("fp32_under_fp16"),
      .ties = texts_in(fields.object("ties")),
      .parts = texts_in(fields.object("parts")),
  });
  if (!fields.value("experts").is_null()) {
    const Fields experts = fields.object("experts");
    experts.allow({"stored_as", "peft_knows_old_names"});
    profile->experts_stored_as = experts.names("stored_as");
    profile->peft_knows_old_names = experts.flag("peft_knows_old_names");
  }
  profile->tied = condition_in(fields, "tied", *profile);
  const Fields numbers = fields.object("numbers");
  for (const auto& [name, unread] : numbers.members()) profile->numbers[name] = condition_in(numbers, name, *profile);
  const KeyReader requirements(fields, "requires");
  profile->requirements = requirements.expressions(requirements.list(), profile->fields);
  read_modules(fields, *profile);
  read_field_rules(fields, *profile);
  return profile;
}

}  // namespace memplan::learned
