"""Kernels that a script patches in itself."""

import memplan
import pytest
from script_samples import LOAD, script_writer

script = pytest.fixture(script_writer)
TRAIN = "Trainer(model, args=TrainingArguments(per_device_train_batch_size=1, bf16=True)).train()"


@pytest.mark.parametrize(
    ("code", "settings"),
    [
        ("apply_liger_kernel_to_qwen2()", {"use_liger_kernel": True}),
        (
            "apply_liger_kernel_to_qwen2(rope=True, fused_linear_cross_entropy=False)",
            {"use_liger_kernel": True, "liger_kernel_config": {"fused_linear_cross_entropy": False}},
        ),
        ("model = cce_patch(model)", {"cut_cross_entropy": True}),
    ],
)
def test_a_patch_is_read_with_its_switches(script, code, settings):
    def peak(text, **given):
        path = script(f"{LOAD}{text}\n{TRAIN}")
        return memplan.estimate(path, gpu="H200", max_length=4096, dtype="bfloat16", **given).gpu.peak_allocated

    assert peak(code) == peak("", **settings) < peak("")
