// The statements that give variables their values.
#include <algorithm>
#include <utility>

#include "base/text.h"
#include "input/shell/variables.h"

namespace memplan {

void Variables::forget_names_in(const Word& word) {
  for (std::string_view rest = word.text; !rest.empty();) {
    const std::size_t length = name_length(rest);
    const std::string_view after = trim(rest.substr(length));
    const bool is_set = length == word.text.size() || after.starts_with("++") || after.starts_with("--") ||
                        (after.substr(0, 2).find('=') != std::string_view::npos && after.find_first_of("<>!") != 0 &&
                         !after.starts_with("=="));
    if (length > 0 && is_set) set_unknown(std::string(rest.substr(0, length)), word.line);
    rest.remove_prefix(std::max<std::size_t>(length, 1));
  }
}

std::optional<std::string> Variables::assign(const Words& words, std::size_t& at) {
  const Word& word = words[at];
  const std::size_t length = name_length(word.text);
  std::string name = word.text.substr(0, length);
  const bool appends = word.text.compare(length, 2, "+=") == 0;
  if (length == 0 || (!appends && word.text.compare(length, 1, "=") != 0)) return std::nullopt;
  const Word written{word.text.substr(length + (appends ? 2 : 1)), word.line};
  Words items = appends ? find(name).value_or(Variable{}).items : Words{};
  ++at;
  if (written.text == "(") {
    for (; at < words.size() && words[at].text != ")"; ++at) {
      for (Word& item : fields(words[at])) items.push_back(std::move(item));
    }
    ++at;
  } else {
    if (items.empty()) items.push_back({"", word.line});
    items[0].text += text(written).text;
  }
  set(name, std::move(items));
  return name;
}

void Variables::declare(const Words& words, std::size_t at) {
  bool exports = words[at++].text == "export";
  while (at < words.size()) {
    const Word& word = words[at];
    std::optional<std::string> name = assign(words, at);
    if (!name) {
      ++at;
      exports = exports || word.text == "-x";
      const Word expanded = text(word);  // export "A=b"
      const std::size_t length = name_length(expanded.text);
      const std::size_t equals = expanded.text.find('=');
      if (equals != std::string::npos && !Word{expanded.text.substr(0, equals)}.known()) {
        forget_all(word.line);
        continue;
      }
      if (length == 0) continue;
      name = expanded.text.substr(0, length);
      if (length < expanded.text.size()) set(*name, {{expanded.text.substr(length + 1), word.line}});
    }
    if (exports) mark_exported(*name, word.line);
  }
}

}  // namespace memplan
