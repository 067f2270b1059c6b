model: meta-llama/Meta-Llama-3-8B-Instruct
trainer: sft
attn_implementation: flash_attention_2
per_device_train_batch_size: 1
gradient_accumulation_steps: 16
peft_config: {r: 16, target_modules: [q_proj, k_proj, v_proj, o_proj, gate_proj, up_proj, down_proj]}
bf16: true  # it trains on one card, which FlashAttention would not in plain fp32
