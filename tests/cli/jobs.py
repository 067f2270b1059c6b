"""Small jobs for the tests of the command."""

TINY_MODEL = {
    "model_type": "llama",
    "vocab_size": 1000,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "torch_dtype": "bfloat16",
}
TINY = {"model": TINY_MODEL, "gpu": "A40", "max_length": 64, "attn_implementation": "eager"}
# The stack of most measured runs, with TRL's chunked loss and no fused head.
SUMMER_2026 = {"versions": {"transformers": "5.17.0", "torch": "2.11.0", "trl": "1.9.0"}}
SMALL = ["--model", "Qwen/Qwen2.5-0.5B", "--dtype", "bfloat16", "--max_length", "512", "--attn_implementation", "eager"]
EXAMPLE = ["examples/accelerate_fsdp.yaml", "examples/sft_qlora.yaml"]
