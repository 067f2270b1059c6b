# A TRL recipe: QLoRA, with 4-bit weights stored as bfloat16 so that FSDP can shard them.
model_name_or_path: meta-llama/Meta-Llama-3-70B
output_dir: llama-3-70b-qlora
dtype: bfloat16
attn_implementation: sdpa

load_in_4bit: true
use_bnb_nested_quant: true
bnb_4bit_quant_storage: bfloat16
use_peft: true
lora_r: 16
lora_dropout: 0.05
lora_target_modules: all-linear

max_length: 3072
per_device_train_batch_size: 1
gradient_accumulation_steps: 2
gradient_checkpointing: true
bf16: true
loss_type: nll
optim: adamw_torch
learning_rate: 2.0e-4
