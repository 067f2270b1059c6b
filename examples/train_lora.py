"""A TRL script as people write them. `memplan estimate examples/train_lora.py --gpu L4` reads it without running it."""

import argparse

import torch
from datasets import load_dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, BitsAndBytesConfig
from trl import SFTConfig, SFTTrainer

MODEL = "Qwen/Qwen2.5-7B"
ROWS_PER_STEP = 16


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rows", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=2048)
    options = parser.parse_args()

    quantization = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16, quantization_config=quantization)
    arguments = SFTConfig(
        output_dir="qwen-lora",
        max_length=options.tokens,
        per_device_train_batch_size=options.rows,
        gradient_accumulation_steps=ROWS_PER_STEP // options.rows,
    )
    trainer = SFTTrainer(
        model,
        args=arguments,
        train_dataset=load_dataset("trl-lib/Capybara", split="train"),
        peft_config=LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM"),
    )
    trainer.train()


if __name__ == "__main__":
    main()
