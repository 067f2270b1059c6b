#!/bin/bash
ACCELERATE_USE_FSDP=1 FSDP_CPU_RAM_EFFICIENT_LOADING=1 \
  torchrun --nproc_per_node=4 train.py --config recipe.yaml
