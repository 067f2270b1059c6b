model: meta-llama/Meta-Llama-3-8B
trainer: sft
max_length: 8192
padded: true  # it tokenizes and pads the rows itself
per_device_train_batch_size: 1
torch_dtype: bfloat16
bf16: true
attn_implementation: sdpa
gradient_checkpointing: true
gradient_checkpointing_kwargs: {use_reentrant: false}
quantization_config:
  load_in_4bit: true
  bnb_4bit_use_double_quant: true
  bnb_4bit_compute_dtype: bfloat16
  bnb_4bit_quant_storage: bfloat16
peft_in_script: true
peft_config: {r: 8, target_modules: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]}
