// What LLaMA-Factory's data sets hold besides text, by their entries in dataset_info.json.
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "base/json.h"
#include "base/text.h"
#include "input/document.h"
#include "input/recipes/translation.h"
#include "tools/llamafactory/llamafactory.h"

namespace memplan {
namespace {

// The later of two decides for a mixture of data sets.
enum class Media : std::uint8_t { text, unknown, images, audio, video };

constexpr std::string_view templates_of_text =
    "default empty alpaca vicuna chatml llama2 llama3 mistral gemma gemma2 qwen qwen3 qwen3_nothink";

// For a recipe that is read away from the repository, whose examples name these.
Media media_of_shipped(std::string_view name) {
  if (lists_key(name, "mllm_video_*")) return Media::video;
  if (lists_key(name, "mllm_audio_*")) return Media::audio;
  if (lists_key(name, "mllm_demo llava_1k_* llava_150k_* pokemon_cap rlhf_v vlfeedback rlaif_v")) return Media::images;
  constexpr std::string_view text =
      "identity alpaca_en* alpaca_zh* alpaca_gpt4_* glaive_toolcall_* dpo_en_demo dpo_zh_demo dpo_mix_* kto_en_demo "
      "kto_mix_en c4_demo wiki_demo";
  return lists_key(name, text) ? Media::text : Media::unknown;
}

Media media_of_entry(const Value& entry) {
  const Value* columns = entry.find("columns");
  const auto has = [&](std::string_view name) { return columns != nullptr && columns->find(name) != nullptr; };
  return has("videos") ? Media::video : has("audios") ? Media::audio : has("images") ? Media::images : Media::text;
}

Value dataset_info(const Translation& in) {
  const RecipeKey* folder = in.recipe.find("dataset_dir");
  const std::string name = (folder != nullptr ? plain_text(folder->value) : "data") + "/dataset_info.json";
  const std::filesystem::path path = locate(name, in.recipe.folder, in.environment);
  return in.environment.is_file(path) ? parse_json(in.environment.read_text(path), path.string()) : Value{};
}

bool has_key_like(const Translation& in, std::string_view names) {
  return std::ranges::any_of(in.recipe.keys, [&](const RecipeKey& key) { return lists_key(key.name, names); });
}

}  // namespace

void read_llamafactory_data(Translation& in) {
  const RecipeKey* chat = in.recipe.find("template");
  if (chat != nullptr && is_listed(plain_text(chat->value), templates_of_text))
    return in.imply("images_per_row", 0, " takes no images under this template");
  const Value info = in.has("dataset") || in.has("eval_dataset") ? dataset_info(in) : Value{};
  Media most = in.has("tokenized_path") ? Media::unknown : Media::text;
  const RecipeKey* cause = in.recipe.find("tokenized_path");
  for (const std::string_view key : {"dataset", "eval_dataset"}) {
    for (const std::string& name : in.words(key)) {
      const Value* entry = info.find(name);
      const Media media = entry != nullptr ? media_of_entry(*entry) : media_of_shipped(name);
      if (media >= Media::audio)
        in.refuse(key, fmt::format("the {} of {}", media == Media::video ? "video" : "audio", quote(name)));
      if (cause != nullptr && media <= most) continue;
      most = media;
      cause = in.recipe.find(key);
    }
  }
  // Its examples set the keys of both images and video, so those of video alone are what tells.
  if ((cause == nullptr || most == Media::unknown) && !has_key_like(in, "image_*")) {
    for (const RecipeKey& key : in.recipe.keys) {
      if (key.name.starts_with("video_")) in.refuse(key.name, "video input");
      if (key.name.starts_with("audio_")) in.refuse(key.name, "audio input");
    }
  }
  if (cause == nullptr) return;
  if (most == Media::text) return in.imply("images_per_row", 0, " finds no images in this data");
  in.derive("images_per_row", most == Media::images ? "some" : "unknown", cause->name);
}

}  // namespace memplan
