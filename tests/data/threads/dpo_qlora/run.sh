#!/bin/bash
MODEL=Qwen/Qwen2-7B
accelerate launch --config_file fsdp.yaml dpo.py \
  --model_name_or_path "$MODEL" --output_dir "tuned/$(date +%s)" \
  --per_device_train_batch_size 1 --max_length 2048 --gradient_checkpointing --bf16 \
  --use_peft --lora_r 16 --lora_target_modules all-linear
