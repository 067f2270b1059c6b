"""Small jobs for the tests."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODEL = {
    "model_type": "llama",
    "vocab_size": 1000,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "torch_dtype": "bfloat16",
}
TINY = {"model": MODEL, "gpu": "A40", "max_length": 64}
SMALL = {"model": "Qwen/Qwen2.5-0.5B", "gpu": "L4", "max_length": 512, "per_device_train_batch_size": 1}


def given(result):
    return {entry.key: entry.value for entry in result.given}


def messages(result, id):
    return [finding.message for finding in result.findings if finding.id == id]
