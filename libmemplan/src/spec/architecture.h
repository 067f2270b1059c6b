#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "spec/family_traits.h"
#include "spec/images.h"

namespace memplan {

struct Blocks;

// What only some families have.
struct Tower;
struct ImagePath;

struct MixtureOfExperts;
struct LatentAttention;
struct LinearAttention;
struct FamilyDetails {
  virtual ~FamilyDetails() = default;
};

enum class NormKind : std::uint8_t {
  rms,         // weight * normalized.to(dtype)
  rms_wide,    // (weight * normalized).to(dtype)
  rms_float,   // (normalized * weight.float()).to(dtype), with a power for the root
  rms_offset,  // ((1 + weight.float()) * normalized).to(dtype)
  layer,       // nn.LayerNorm
};

enum class Activation : std::uint8_t {
  silu,
  mish,
  hardswish,
  leaky_relu,
  relu6,
  gelu,
  gelu_tanh,
  relu,
  tanh,
  sigmoid,
  relu_squared,
  gelu_new,  // this and those below are written out in Python, an op at a time
  gelu_fast,
  gelu_erf,
  quick_gelu,
  identity,
};

// Which module multiplies the embeddings by a constant.
enum class EmbeddingScale : std::uint8_t { none, in_embedding, in_decoder };
enum class QkNorm : std::uint8_t { none, each_head, each_head_transposed, all_heads };
// Where a layer has its norms: before attention and MLP, after them, or both.
enum class NormPlacement : std::uint8_t { before, after, around };

// Dotted paths of the modules. Those of the decoder's parts start at the decoder.
struct ModulePaths {
  std::string_view decoder = "model";
  std::string_view embedding = "embed_tokens";
  std::string_view layers = "layers";
  std::string_view final_norm = "norm";
  std::string_view head = "lm_head";
};

// Of a family that was traced, and not written by hand.
struct Learning {
  Version transformers;  // the release whose code it was
  bool supports_checkpointing = true;
  bool has_table_of_positions = false;
  std::vector<std::string> lora_rejects;  // names of layers
};

// A model's numbers and traits, as its config and its Hugging Face class give them.
struct Architecture {
  std::string model_type;

  std::string layer_class;  // "LlamaDecoderLayer": what FSDP is told to wrap
  std::optional<DType> checkpoint_dtype;
  FamilyTraits family;
  FamilyTraits text_family;  // of the language model, which in a multimodal wrapper is another
  Blocks (*blocks)() = nullptr;
  std::optional<Learning> learned;

  // What the class declares.
  bool supports_flash = true;
  bool has_tensor_parallel_plan = true;
  std::vector<std::string> other_layer_classes;                          // the rest of _no_split_modules
  std::vector<std::string> default_lora_targets = {"q_proj", "v_proj"};  // PEFT's; empty if it has none
  ModulePaths paths;

  std::int64_t vocab_size = 0;
  std::int64_t hidden_size = 0;
  std::int64_t intermediate_size = 0;
  std::int64_t max_positions = 0;
  int layers = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t full_head_dim = 0;  // of the layers that do not slide, if it is their own

  bool tied_embeddings = false;
  bool use_cache = true;
  EmbeddingScale embedding_scale = EmbeddingScale::none;
  double embedding_dropout = 0;
  bool scales_logits = false;
  bool softcaps_logits = false;

  NormKind norm = NormKind::rms;
  NormPlacement norm_placement = NormPlacement::before;
  bool scales_branches = false;  // what attention and MLP add to the residual is multiplied first
  double residual_dropout = 0;
  Activation activation = Activation::silu;
  bool mlp_bias = false;

  bool qkv_bias = false;
  bool output_bias = false;
  QkNorm qk_norm = QkNorm::none;
  bool softcaps_attention = false;
  bool indexes_heads_by_list = false;
  double attention_dropout = 0;
  std::int64_t sliding_window = 0;      // 0: none
  std::vector<bool> sliding_layers;     // one entry a layer
  bool always_makes_full_mask = false;  // even if every layer slides

  std::int64_t rotary_width = 0;       // of a head; 0: no rotary positions
  bool rotary_in_fp32 = false;         // the tables stay fp32, and the results are cast back
  bool rotary_by_layer_type = false;   // sliding layers have tables of their own
  bool rotary_in_sections = false;     // time, height and width have a table each
  std::vector<bool> unrotated_layers;  // empty, or one entry a layer

  std::shared_ptr<const MixtureOfExperts> mixture;
  std::shared_ptr<const LatentAttention> latent_attention;
  std::shared_ptr<const LinearAttention> linear_attention;
  std::shared_ptr<const FamilyDetails> details;  // for the family's own modules

  // The parts of a multimodal wrapper that text never reaches.
  std::vector<std::shared_ptr<const Tower>> towers;
  std::shared_ptr<const ImagePath> image_path;
  std::optional<Vision> vision;            // if images are modelled for it
  bool image_tokens_see_both_ways = true;  // in the families that can have it so
  bool auto_class_drops_towers = false;    // AutoModelForCausalLM builds the language model alone
  bool wrapper_passes_use_cache = false;   // its own config's, to the language model

  bool slides(int layer) const { return sliding_layers[static_cast<std::size_t>(layer)]; }
  template <class Details>
  const Details& details_as() const {
    return dynamic_cast<const Details&>(*details);
  }
};

}  // namespace memplan
