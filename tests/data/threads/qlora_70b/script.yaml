trainer: sft
max_seq_length: 512  # its default
packing: true
torch_dtype: bfloat16
attn_implementation: sdpa
gradient_checkpointing_kwargs: {use_reentrant: true}
quantization_config:
  load_in_4bit: true
  bnb_4bit_use_double_quant: true
  bnb_4bit_compute_dtype: bfloat16
  bnb_4bit_quant_storage: bfloat16
peft_config: {r: 16, lora_dropout: 0.05, target_modules: all-linear}
