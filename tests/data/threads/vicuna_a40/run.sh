#!/bin/bash
torchrun --nproc_per_node=2 --master_port=29501 train_mem.py \
  --model_name_or_path lmsys/vicuna-7b-v1.3 --data_path conversations.json --output_dir vicuna \
  --model_max_length 2048 --per_device_train_batch_size 2 --gradient_accumulation_steps 16 \
  --bf16 True --tf32 True --gradient_checkpointing True --evaluation_strategy "no" \
  --fsdp "full_shard auto_wrap" --fsdp_transformer_layer_cls_to_wrap 'LlamaDecoderLayer'
