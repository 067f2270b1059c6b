#!/bin/bash
#SBATCH --nodes=1
#SBATCH --gres=gpu:a40:4
#SBATCH --mem=16G
srun accelerate launch --config_file fsdp.yaml train.py
