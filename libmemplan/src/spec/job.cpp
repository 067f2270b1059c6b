#include "spec/job.h"

namespace memplan {

ModelSpec model_spec(const Job& job) {
  const Training& training = job.training;
  const bool casts_buffers = uses_fsdp(job) || uses_zero(job);  // to the dtype of their mixed precision
  return {.architecture = job.architecture,
          .dtype = job.weights.dtype,
          .buffer_dtype = casts_buffers ? training.autocast : std::nullopt,
          .attention = training.attention,
          .experts = training.experts,
          .has_score_head = training.trainer.has_score_head,
          .skips_towers = job.weights.skips_towers,
          .experts_stored_apart = job.weights.experts_stored_apart,
          .router_loss = training.router_loss,
          .caches_in_training = training.use_cache && training.checkpointing == Checkpointing::none,
          .images = job.images,
          .unsloth = job.unsloth};
}

Runtime runtime_of(const Job& job) {
  return {job.hardware.card, job.stack, job.cublas_workspace, job.cudnn_attention_deprioritized,
          job.caches_cublas_workspace};
}

}  // namespace memplan
