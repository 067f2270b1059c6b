"""Real trainers on a model with random weights. Run as a script, it trains one job and prints its record."""

import json
import sys
from pathlib import Path

import memplan
import peft
import tokenizers
import torch
import transformers
from samples import MODEL

GPU_MODEL = MODEL | {"vocab_size": 32000, "hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8}


def load_model(folder, config):
    config = transformers.AutoConfig.for_model(**config)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "model")
    return transformers.AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.bfloat16)


def tiny_tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0}, unk_token="<end>"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", pad_token="<end>")


def make_trainer(kind, folder, callback, config=MODEL, length=24, **arguments):
    model = load_model(folder, config)
    rows = [{"input_ids": list(range(length)), "labels": list(range(length))}] * 8
    lora = peft.LoraConfig(r=4, target_modules="all-linear", task_type="CAUSAL_LM")
    arguments |= {"max_steps": 3, "per_device_train_batch_size": 2, "save_strategy": "no", "report_to": []}
    arguments |= {"output_dir": str(folder), "disable_tqdm": True}
    if kind != "sft":
        model = peft.get_peft_model(model, lora) if kind == "lora" else model
        arguments = transformers.TrainingArguments(**arguments)
        return transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[callback])

    import datasets
    import trl

    return trl.SFTTrainer(
        model,
        args=trl.SFTConfig(max_length=2 * length, **arguments),
        train_dataset=datasets.Dataset.from_list([{"input_ids": row["input_ids"]} for row in rows]),
        processing_class=tiny_tokenizer(),
        peft_config=lora,
        callbacks=[callback],
    )


if __name__ == "__main__":
    callback = memplan.MemplanCallback()
    make_trainer(sys.argv[1], Path.cwd(), callback, GPU_MODEL, 1024, bf16=True).train()
    peaks = {"allocated": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}
    print(json.dumps(peaks | {"verdict": callback.result and callback.result.verdict}))
