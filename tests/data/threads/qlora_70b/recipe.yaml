model_id: meta-llama/Meta-Llama-3-70b
output_dir: adapters
max_seq_len: 3072  # the script's field is max_seq_length
per_device_train_batch_size: 1
gradient_accumulation_steps: 2
gradient_checkpointing: true
optim: adamw_torch
learning_rate: 2e-4
bf16: true
tf32: true
fsdp: full_shard auto_wrap offload
fsdp_config:
  use_orig_params: "false"
  backward_prefetch: backward_pre
