#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/value.h"
#include "input/environment.h"

namespace memplan {

// Reads YAML with its anchors and merges. Plain true, false, null and numbers get their types; yes and no stay text,
// since only the setting can tell what they mean. Errors and warnings are as for parse_json.
Value parse_yaml(std::string_view text, const std::string& source, std::vector<std::string>* warnings = nullptr);
// The same for a file of several documents.
Value::Array parse_yaml_stream(std::string_view text, const std::string& source, std::vector<std::string>* warnings);

// JSON or YAML, whichever the text is.
Value parse_tree(std::string_view written, const std::string& source, std::vector<std::string>* warnings = nullptr);

// A path that a file in `folder` names: as it is, unless only that folder has it.
std::filesystem::path locate(const std::string& name, const std::filesystem::path& folder,
                             const Environment& environment);

}  // namespace memplan
