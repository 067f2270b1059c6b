"""Scripts that train in a way that memplan does not follow are refused, and never answered for another job."""

import memplan
import pytest
from samples import given
from script_samples import ARGUMENTS, FIRST_LINE, LOAD, TRAIN, launched, script_writer, unresolved

script = pytest.fixture(script_writer)
MODEL = "Qwen/Qwen2.5-0.5B"
LOOP = "for batch in rows:\n  model(**batch).loss.backward()\n"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import keras_hub\nlm = keras_hub.models.GemmaCausalLM.from_preset('gemma')\nlm.fit(rows)", "Keras"),
        ("import jax\nfrom flax import nnx", "Flax"),
        ("transformers.FlaxAutoModelForCausalLM.from_pretrained(NAME)", "Flax"),
        ("from torchtune import config, training\n" + LOAD + LOOP, "torchtune"),
        ("from megatron.training import pretrain\npretrain()", "Megatron"),
        ("from verl.trainer.main_ppo import main\nmain()", "verl"),
        ("import lightning as L\n" + LOAD + "L.Trainer(precision='bf16').fit(model)", "Lightning"),
        ("from composer import Trainer\nTrainer(model=NAME).fit()", "Composer"),
        (LOAD + LOOP, "hand-written"),
        (LOAD + "class Trainer:\n  def step(self, loss): accelerator.backward(loss)\nTrainer().run()", "hand-written"),
        (LOAD + "from mine import fit\nfit(model, torch.optim.AdamW(model.parameters()))", "hand-written"),
        (LOAD + "rows = Trainer(model).get_train_dataloader()\n" + LOOP, "hand-written"),
        ("from mine import main\nmain()", "no Trainer, model or command"),
        ("from trl.experimental.tpo import TPOTrainer\nTPOTrainer(NAME).train()", "tpo.TPOTrainer"),
        ("from trl.experimental.bema_for_ref_model import DPOTrainer\nDPOTrainer(NAME).train()", "bema_for_ref_model"),
        ("import setfit\nclass Mine(setfit.SetFitTrainer): ...\nMine(NAME).train()", "setfit.SetFitTrainer"),
        (LOAD + "class Both(torch.nn.Module): ...\nTrainer(Both(model)).train()", "script's own class"),
        ("import calm\nTrainer(calm.Composed(NAME)).train()", "calm.Composed"),
        ("import peft\nTrainer(peft.AutoPeftModelForSeq2SeqLM.from_pretrained(NAME))", "Seq2SeqLM"),
        (LOAD + "Trainer(get_peft_model(model, peft.get_peft_config({'peft_type': 'IA3'})))", "other than LoRA"),
        ("from peft import *\nSFTTrainer(NAME, peft_config=VeraConfig())", "other than LoRA"),
        (LOAD + "model.compile()\nTrainer(model)", "torch.compile"),
        ("import trl\nclass Game: ...\ntrl.GRPOTrainer(NAME, environment_factory=Game)", "several turns"),
        ("import trl\ntrl.GRPOTrainer(NAME, rollout_func=lambda prompts: 1)", "function of your own"),
    ],
    ids=range(24),
)
def test_another_way_to_train_is_refused_by_name(script, code, words):
    with pytest.raises(memplan.UnsupportedError, match=rf"train\.py.*{words}") as refused:
        memplan.estimate(script(code), model=MODEL)
    assert refused.value.refusals


def test_a_trainer_that_the_user_names_stands_in_for_a_loop(script):
    path = script(LOAD + LOOP)
    with pytest.raises(memplan.UnsupportedError, match=rf"train.py:{FIRST_LINE + 3}: .*--trainer"):
        memplan.estimate(path)
    assert memplan.estimate(path, trainer="sft", gpu="H200").verdict == "fits"


def test_a_trainers_options_are_taken_to_reach_one(script):
    result = launched(script("from mine import main\nmain()"), "", {"model": MODEL, "per_device_train_batch_size": 1})
    assert result.unknown_values == ["trainer"]


def test_a_trainer_is_found_among_other_frameworks(script):
    code = "import lightning, tokenizers\nlightning.seed_everything(0)\n" + LOAD + ARGUMENTS + TRAIN
    result = memplan.estimate(script(code + "tokenizers.trainers.BpeTrainer()"), gpu="H200")
    assert (result.verdict, given(result)["trainer"]) == ("fits", "sft")


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("from fork.trainers import SFTTrainer", "", "fork.trainers.SFTTrainer"),
        ("class SFTTrainer(SFTTrainer):\n  def get_batch_loss_metrics(self): ...", "", "get_batch_loss_metrics"),
        ("peft.inject_adapter_in_model(LoraConfig(), model)", "", "change to the model"),
        ("", LOOP, "hand-written"),
    ],
)
def test_what_may_train_otherwise_keeps_a_job_from_fitting(script, before, after, words):
    result = memplan.estimate(script(LOAD + ARGUMENTS + before + TRAIN + after), gpu="H200")
    assert result.verdict == "tight" and words in unresolved(result)[0]


@pytest.mark.parametrize(
    ("call", "verdict"),
    [
        ("args=SFTConfig(max_length=64, tuner_type='lora')", "tight"),
        ("args=SFTConfig(max_length=64, bits=ask())", "tight"),
        ("args=args, cpu_offload=True", "tight"),
        ("args=args, peft_config=LoraConfig(use_newest_variant=True)", "tight"),
        ("args=args, peft_config=LoraConfig(use_newest_variant=False)", "fits"),
        ("args=SFTConfig(max_length=64, greeting=ask()), callbacks=[ask()]", "fits"),
    ],
)
def test_an_unknown_keyword_that_may_bear_on_memory(script, call, verdict):
    assert memplan.estimate(script(f"{ARGUMENTS}SFTTrainer(NAME, {call}).train()"), gpu="H200").verdict == verdict
