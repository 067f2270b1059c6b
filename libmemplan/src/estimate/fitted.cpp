#include "estimate/fitted.h"

#include "base/embedded.h"

namespace memplan {
namespace {

Fitted read_fitted() {
  const Value data = read_data("overheads.json");
  const auto in_group = [&data](std::string_view name, std::int64_t unit) {
    return [&group = data_field(data, name), unit](std::string_view key) {
      return data_field<std::int64_t>(group, key) * unit;
    };
  };
  const auto card = in_group("card_mib", MiB);
  const auto host = in_group("host_mib", MiB);
  const auto margin = in_group("margin_mib", MiB);
  const auto percent = in_group("margin_percent", 1);
  return {
      .cuda_context = card("cuda_context"),
      .side_streams = card("side_streams"),
      .int8_kernels = card("int8_kernels"),
      .cusolver = card("cusolver"),
      .wide_flex_kernel = card("wide_flex_kernel"),
      .nccl = card("nccl"),
      .interpreter = host("interpreter"),
      .nccl_on_host = host("nccl"),
      .bitsandbytes_import = host("bitsandbytes_import"),
      .trl_imports = host("trl_imports"),
      .tool_imports = host("tool_imports"),
      .loader_worker = host("loader_worker"),
      .python_objects = host("python_objects"),
      .cudnn_graph = host("cudnn_graph"),
      .cudnn_decoding_graph = host("cudnn_decoding_graph"),
      .quantizing_kernels = host("quantizing_kernels"),
      .forward_kernels = host("forward_kernels"),
      .power_kernels = host("power_kernels"),
      .rotary_kernels = host("rotary_kernels"),
      .backward_kernels = host("backward_kernels"),
      .optimizer_kernels = host("optimizer_kernels"),
      .adapters = host("adapters"),
      .index_kernels = host("index_kernels"),
      .dtensor = host("dtensor"),
      .trl_metric_kernels = host("trl_metric_kernels"),
      .preference_loss_kernels = host("preference_loss_kernels"),
      .generation_kernels = host("generation_kernels"),
      .label_smoothing_kernels = host("label_smoothing_kernels"),
      .chunked_loss_forward_kernels = host("chunked_loss_forward_kernels"),
      .index_backward_kernels = host("index_backward_kernels"),
      .top_k_kernels = host("top_k_kernels"),
      .routing_forward_kernels = host("routing_forward_kernels"),
      .routing_backward_kernels = host("routing_backward_kernels"),
      .linear_attention_kernels = host("linear_attention_kernels"),
      .scan_kernels = host("scan_kernels"),
      .unsloth_imports = host("unsloth_imports"),
      .deepspeed_imports = host("deepspeed_imports"),
      .deepspeed_step_kernels = host("deepspeed_step_kernels"),
      .zero_init_kernels = host("zero_init_kernels"),
      .inductor = host("inductor"),
      .kernels_that_liger_replaces = host("kernels_that_liger_replaces"),
      .kernels_that_fused_head_replaces = host("kernels_that_fused_head_replaces"),
      .least_mapped_block = host("least_mapped_block"),
      .context_margin = margin("context_margin"),
      .unmeasured_outside_margin = margin("unmeasured_outside_margin"),
      .libraries_margin = margin("libraries_margin"),
      .walk_margin_percent = percent("walk_margin_percent"),
      .stream_timing_margin_percent = percent("stream_timing_margin_percent"),
      .learned_margin_percent = percent("learned_margin_percent"),
      .unsloth_margin_percent = percent("unsloth_margin_percent"),
      .host_margin_percent = percent("host_margin_percent"),
  };
}

}  // namespace

const Fitted& fitted() {
  static const Fitted figures = read_fitted();
  return figures;
}

}  // namespace memplan
