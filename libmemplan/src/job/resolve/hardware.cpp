#include <fmt/core.h>

#include "base/errors.h"
#include "input/text.h"
#include "job/resolve/resolver.h"

namespace memplan {
namespace {

// Calls `read` with the setting's text, and says in its errors where that text was given.
template <class Read>
decltype(auto) read_text_of(const Resolver& resolver, Key key, Read read) {
  try {
    return read(resolver.settings.text(key));
  } catch (const Unsupported& error) {
    throw Unsupported(fmt::format("{}: {}", resolver.where(key), error.what()));
  } catch (const InputError& error) {
    resolver.reject(key, error.what());
  }
}

// Pairs of ":KiB:count".
Bytes parse_cublas_workspace(std::string_view text) {
  const std::vector<std::string> parts = split(text, ":");
  double bytes = parts.empty() || parts.size() % 2 != 0 ? -1 : 0;
  for (std::size_t i = 0; bytes >= 0 && i < parts.size(); i += 2) {
    const double size = parse_number(parts[i]).value_or(-1);
    const double count = parse_number(parts[i + 1]).value_or(-1);
    bytes = size < 0 || count < 0 ? -1 : bytes + size * count * KiB;
  }
  if (!(bytes >= 0 && bytes <= 1024 * GiB)) throw InputError("expected a form such as ':4096:8', not " + quote(text));
  return static_cast<Bytes>(bytes);
}

// Null if the name is a site's own, or fits several cards.
const CardProfile* guessed_card(Resolver& resolver, const Catalog& catalog) {
  const std::string_view name = resolver.settings.text("gpu");
  try {
    return &catalog.card(name);
  } catch (const InputError&) {
    resolver.notice("card-unknown", fmt::format("{}: {} does not tell which card it is; give it with --gpu",
                                                resolver.where("gpu"), quote(name)));
    return nullptr;
  }
}

void override_capacity(Resolver& resolver, Key key, std::optional<Bytes>& capacity) {
  const std::optional<Bytes> given = resolver.settings.given<std::int64_t>(key);
  if (!given) return;
  capacity = given;
  if (*given < MiB) {
    resolver.notice("size-without-unit", fmt::format("{0}: {1} is read as bytes; for gibibytes write '{1}GiB'",
                                                     resolver.where(key), *given));
  }
}

}  // namespace

std::optional<int> resolve_hardware(Resolver& resolver, const Catalog& catalog) {
  const Settings& settings = resolver.settings;
  Job& job = resolver.job;
  Hardware& hardware = job.hardware;
  std::optional<int> cards_in_node;
  const CardProfile* card = nullptr;
  const bool probes = same_ignoring_case(settings.text("gpu"), "auto");
  if (settings.has("node") || probes) {
    const NodeProfile* node = read_text_of(resolver, settings.has("node") ? Key("node") : Key("gpu"),
                                           [&](std::string_view name) { return &catalog.node(name); });
    hardware.node = node->name;
    hardware.host_memory = node->host_memory;
    cards_in_node = node->gpus;
    card = &catalog.card(node->gpu);
  }
  if (settings.has("gpu") && settings.find("gpu")->implied_by.empty()) {
    card = read_text_of(resolver, "gpu", [&](std::string_view name) { return &catalog.card(name); });
  } else if (settings.has("gpu") && card == nullptr) {
    card = guessed_card(resolver, catalog);
  }
  if (card != nullptr) {
    hardware.card = card->card;
    hardware.gpu_memory = card->memory;
  } else {
    resolver.assume("gpu", Value{}, "no card was named, so kernels and workspaces are those of an H100");
  }
  override_capacity(resolver, "gpu_memory", hardware.gpu_memory);
  override_capacity(resolver, "host_memory", hardware.host_memory);
  hardware.allocator_limit = settings.given<std::int64_t>("allocator_limit");

  job.site = {settings.given<std::int64_t>("site.cuda_context"), settings.given<std::int64_t>("site.nccl"),
              settings.given<std::int64_t>("site.interpreter")};
  if (settings.has("pytorch_cuda_alloc_conf")) {
    job.allocator = read_text_of(resolver, "pytorch_cuda_alloc_conf", parse_allocator_options);
  }
  if (settings.has("env.CUBLAS_WORKSPACE_CONFIG")) {
    job.cublas_workspace = read_text_of(resolver, "env.CUBLAS_WORKSPACE_CONFIG", parse_cublas_workspace);
  }
  job.cudnn_attention_deprioritized = settings.flag("env.TORCH_CUDNN_SDPA_DEPRIORITIZED");
  return cards_in_node;
}

}  // namespace memplan
