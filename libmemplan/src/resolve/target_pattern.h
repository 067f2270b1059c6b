#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace memplan {

// Recipes keep adapters off a vision tower with a regular expression such as
// `model.language_model.layers.[\d]+.(mlp|self_attn).(up|q)_proj`. This returns the names that it stands for in each
// layer, such as `mlp.up_proj`, or nothing for an expression of any other form.
std::optional<std::vector<std::string>> targets_in_every_layer(std::string_view pattern, std::string_view decoder);

}  // namespace memplan
