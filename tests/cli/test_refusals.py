"""One refusal names every key that is not modelled."""

import re

import pytest
from launching import Folder


@pytest.mark.parametrize(
    ("text", "words", "first", "others"),
    [
        (
            "",
            "--torch_compile --optim galore_adamw --trainer ppo",
            "command line: torch_compile: torch.compile",
            ["trainer", "optim"],
        ),
        (
            "base_model: config.json\nsequence_len: 64\nadapter: lora\nuse_scattermoe: true\nuse_sonicmoe: true\n"
            "attn_implementation: sage\noptimizer: lomo\ntorch_compile: true\n",
            "job.yaml",
            "job.yaml:6: attn_implementation: 'sage'",
            ["use_scattermoe", "use_sonicmoe", "torch_compile", "optimizer"],
        ),
        (
            "model_name_or_path: config.json\nstage: sft\nfinetuning_type: oft\ncutoff_len: 64\nuse_badam: true\n",
            "-- llamafactory-cli train job.yaml",
            "job.yaml:3: finetuning_type: an adapter other than LoRA",
            ["use_badam"],
        ),
        (
            "zero_optimization: {stage: 3, zero_quantized_weights: true, offload_param: {device: nvme}}\n",
            "-- PYTORCH_ALLOC_CONF=backend:cudaMallocAsync deepspeed train.py --deepspeed job.yaml",
            "job.yaml:1: deepspeed.zero_optimization.zero_quantized_weights: ZeRO++ or MiCS",
            ["env.PYTORCH_ALLOC_CONF", "deepspeed.zero_optimization.offload_param.device"],
        ),
    ],
)
def test_the_message_names_the_others(memplan, tmp_path, text, words, first, others):
    folder = Folder(memplan, tmp_path)
    folder.write("job.yaml", text)
    head, _, rest = folder.refusal(words).partition("; also refused: ")
    assert head.endswith(f"{first} is not modelled")
    assert sorted(re.findall("'(.+?)'", rest)) == sorted(others)
