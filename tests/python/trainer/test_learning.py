"""`memplan learn`, on a model that brings its own code."""

import json
import sys

import memplan
import pytest
import transformers

CONFIG = """
from transformers import PretrainedConfig

class ToyConfig(PretrainedConfig):
    model_type = "toy"

    def __init__(self, width=64, depth=3, vocab_size=500, wide=None, with_bias=False, **kwargs):
        self.width, self.depth, self.vocab_size, self.with_bias = width, depth, vocab_size, with_bias
        self.wide = 4 * width if wide is None else wide
        super().__init__(**kwargs)
"""
MODEL = """
import pathlib
import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput
from .configuration_toy import ToyConfig

pathlib.Path(MARK).touch()

class ToyLayer(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.up = nn.Linear(config.width, config.wide, bias=config.with_bias)
        self.down = nn.Linear(config.wide, config.width, bias=False)

    def forward(self, x):
        return x + self.down(FUNCTION(self.up(x)))

class ToyModel(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.width)
        self.layers = nn.ModuleList([ToyLayer(config) for _ in range(config.depth)])

    def forward(self, input_ids):
        x = self.embed_tokens(input_ids)
        for layer in self.layers:
            x = layer(x)
        return x

class ToyForCausalLM(PreTrainedModel):
    config_class = ToyConfig

    def __init__(self, config):
        super().__init__(config)
        self.model = ToyModel(config)
        self.lm_head = nn.Linear(config.width, config.vocab_size, bias=False)

    def get_input_embeddings(self):
        return self.model.embed_tokens

    def get_output_embeddings(self):
        return self.lm_head

    def forward(self, input_ids, labels=None, **kwargs):
        logits = self.lm_head(self.model(input_ids))
        return CausalLMOutput(loss=self.loss_function(logits, labels, self.config.vocab_size), logits=logits)
"""
AUTO_MAP = {"AutoConfig": "configuration_toy.ToyConfig", "AutoModelForCausalLM": "modeling_toy.ToyForCausalLM"}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(function):
        folder = tmp_path / "toy"
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps({"model_type": "toy", "auto_map": AUTO_MAP}))
        (folder / "configuration_toy.py").write_text(CONFIG)
        code = MODEL.replace("FUNCTION", function).replace("MARK", repr(str(tmp_path / "ran")))
        (folder / "modeling_toy.py").write_text(code)
        return folder

    yield write
    for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
        del sys.modules[name]


def test_remote_code_runs_only_when_trusted(repository, tmp_path):
    with pytest.raises(memplan.InputError, match="--trust_remote_code"):
        memplan.learn(repository("torch.tanh"), tmp_path / "profiles/toy.json")
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "profiles").exists()


def test_a_profile_serves_other_sizes_and_switches(repository, tmp_path):
    path = memplan.learn(repository("torch.tanh"), tmp_path / "profiles/toy.json", trust_remote_code=True)
    assert (tmp_path / "ran").exists()
    model = {"model_type": "toy", "width": 1024, "depth": 7, "vocab_size": 8, "with_bias": True}
    job = {"model": model, "gpu": "H100", "profiles": path.parent, "trainer": "transformers", "dtype": "float32"}
    job |= {"bf16": False, "gradient_checkpointing": False, "per_device_train_batch_size": 1}
    short, long = (memplan.estimate(max_length=length, **job) for length in (100_000, 200_000))
    assert short.parameters.total == 2 * 8 * 1024 + 7 * (2 * 1024 * 4096 + 4096)
    # Each layer keeps its input and the result of `tanh`.
    kept = 7 * (1024 + 4096) * 4 * 100_000
    assert kept < long.gpu.peak_allocated - short.gpu.peak_allocated < 1.3 * kept


def test_an_op_that_memplan_lacks_is_named_with_its_line(repository, tmp_path):
    with pytest.raises(memplan.UnsupportedError, match=r"the op `lgamma` \(modeling_toy.py:\d+, in forward\)"):
        memplan.learn(repository("torch.lgamma"), tmp_path / "toy.json", trust_remote_code=True)


def test_a_class_of_transformers_is_learned_as_the_one_written_by_hand(tmp_path):
    config = {"model_type": "qwen2", "num_hidden_layers": 2, "hidden_size": 512, "vocab_size": 2000}
    (tmp_path / "config.json").write_text(json.dumps(config))
    path = memplan.learn(tmp_path / "config.json", tmp_path / "profiles/qwen2.json")
    job = {"model": "Qwen/Qwen2.5-1.5B", "gpu": "H100", "use_peft": True}
    learned, by_hand = memplan.estimate(**job, profiles=path.parent), memplan.estimate(**job)
    assert learned.gpu.peak_allocated == pytest.approx(by_hand.gpu.peak_allocated, rel=0.001)
    assert "range" not in vars(sys.modules["transformers.models.qwen2.modeling_qwen2"])


def test_another_file_is_not_overwritten(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "qwen2"}')
    with pytest.raises(memplan.InputError, match="is no learned profile"):
        memplan.learn(tmp_path / "config.json", tmp_path / "config.json")
