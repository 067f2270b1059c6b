#include "families/registry.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>

#include "base/embedded.h"
#include "base/errors.h"
#include "base/json.h"
#include "families/family.h"
#include "families/family_file.h"
#include "families/learned/family.h"

namespace memplan {

using MakeFamily = Family();
MakeFamily deepseek_v2_family, deepseek_v3_family, falcon_family, gemma2_family, gemma3_family, gemma3_text_family,
    gemma4_family, gemma4_text_family, gpt2_family, gpt_neox_family, gpt_oss_family, llama4_family, llama4_text_family,
    llava_family, mixtral_family, opt_family, phi3_family, qwen2_5_vl_family, qwen2_vl_family, qwen3_5_family,
    qwen3_5_moe_family, qwen3_5_moe_text_family, qwen3_5_text_family, qwen3_moe_family, qwen3_next_family,
    qwen3_vl_family, qwen3_vl_moe_family, mistral3_family;

namespace {

const std::vector<Family>& coded_families() {
  static const std::vector<Family> families = {deepseek_v2_family(),  deepseek_v3_family(),
                                               falcon_family(),       gemma2_family(),
                                               gemma3_family(),       gemma3_text_family(),
                                               gemma4_family(),       gemma4_text_family(),
                                               gpt2_family(),         gpt_neox_family(),
                                               gpt_oss_family(),      llama4_family(),
                                               llama4_text_family(),  llava_family(),
                                               mixtral_family(),      opt_family(),
                                               phi3_family(),         qwen2_5_vl_family(),
                                               qwen2_vl_family(),     qwen3_5_family(),
                                               qwen3_5_moe_family(),  qwen3_5_moe_text_family(),
                                               qwen3_5_text_family(), qwen3_moe_family(),
                                               qwen3_next_family(),   qwen3_vl_family(),
                                               qwen3_vl_moe_family(), mistral3_family()};
  return families;
}

std::string model_type_of(const EmbeddedFile& file) { return std::filesystem::path(file.file).stem().string(); }

// Each is parsed when it is first asked for, so that more of them do not slow the start.
const Family* family_from_file(std::span<const EmbeddedFile> files, std::string_view folder,
                               std::string_view model_type, Family (*read)(const Fields&)) {
  static std::mutex parsing;
  static std::map<std::string, Family, std::less<>> parsed;
  const std::string path = fmt::format("models/{}/{}.json", folder, model_type);
  const auto file = std::ranges::find(files, path, &EmbeddedFile::file);
  if (file == files.end()) return nullptr;
  const std::lock_guard lock(parsing);
  if (const auto known = parsed.find(path); known != parsed.end()) return &known->second;
  const Value root = parse_json(file->json, path);
  return &parsed.emplace(path, read({root, path})).first->second;
}

Architecture read_as(const Family& family, const ConfigReader& config, std::string_view model_type) {
  Architecture model = (*family.read)(config);
  model.model_type = model_type;
  model.family = {*family.first_transformers,
                  *family.sdpa,
                  *family.classifier,
                  *family.quirks,
                  *family.kernels,
                  config.families().is_users_own(model_type)};
  if (*family.blocks != language_models_blocks) {
    model.blocks = *family.blocks;
    model.text_family = model.family;
  }
  if (*family.layer_class != language_models_layers) model.layer_class = *family.layer_class;
  if (const std::optional<DType> dtype = config.dtype()) model.checkpoint_dtype = dtype;
  return model;
}

}  // namespace

void Families::add(Family family) { own_.push_back(std::make_shared<const Family>(std::move(family))); }

const Family* Families::find_own(std::string_view model_type) const {
  const auto found = std::ranges::find_if(own_, [&](const auto& family) { return *family->model_type == model_type; });
  return found != own_.end() ? found->get() : nullptr;
}

const Family* Families::find(std::string_view model_type) const {
  if (const Family* own = find_own(model_type)) return own;
  if (const Family* from_file = family_from_file(builtin_families(), "families", model_type, read_family_file))
    return from_file;
  const std::vector<Family>& coded = coded_families();
  const auto found =
      std::ranges::find_if(coded, [&](const Family& family) { return *family.model_type == model_type; });
  return found != coded.end() ? &*found : find_learned(model_type);
}

const Family* Families::find_learned(std::string_view model_type) {
  return family_from_file(builtin_learned(), "learned", model_type, read_learned_family);
}

bool Families::is_only_learned(std::string_view model_type) {
  const auto is_it = [&](const EmbeddedFile& file) { return model_type_of(file) == model_type; };
  return std::ranges::any_of(builtin_learned(), is_it) && std::ranges::none_of(builtin_families(), is_it) &&
         std::ranges::none_of(coded_families(), [&](const Family& family) { return *family.model_type == model_type; });
}

std::vector<std::string> Families::model_types() const {
  std::set<std::string> types;
  for (const auto& family : own_) types.insert(*family->model_type);
  for (const EmbeddedFile& file : builtin_families()) types.insert(model_type_of(file));
  for (const EmbeddedFile& file : builtin_learned()) types.insert(model_type_of(file));
  for (const Family& family : coded_families()) types.insert(*family.model_type);
  return {types.begin(), types.end()};
}

Architecture read_family(const ConfigReader& config, std::string_view model_type) {
  const Family* family = config.families().find(model_type);
  if (family == nullptr) {
    const bool is_remote = config.has("auto_map");
    throw Unsupported(fmt::format(
        "the architecture '{}' (model_type) is not modelled{}; `memplan learn MODEL --output FOLDER/family.json{}` "
        "traces its code, if it can, into a profile for --profiles FOLDER (docs/learning.md)",
        model_type, is_remote ? ": it is defined by remote code (auto_map)" : "",
        is_remote ? " --trust_remote_code" : ""));
  }
  try {
    return read_as(*family, config, model_type);
  } catch (const Unsupported&) {
    // A learned family may cover what the one that was written by hand refuses.
    const Family* learned = config.families().is_users_own(model_type) ? nullptr : Families::find_learned(model_type);
    if (learned == nullptr || learned == family) throw;
    return read_as(*learned, config, model_type);
  }
}

Architecture read_architecture(const Value& config, const Families& families) {
  const ConfigReader reader(config, families);
  const std::string type = reader.text("model_type", "");
  if (type.empty()) throw InputError("the model's config has no model_type");
  return read_family(reader, type);
}

}  // namespace memplan
