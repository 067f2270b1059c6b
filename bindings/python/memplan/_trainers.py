"""The `trainer` setting that goes with the classes of transformers and TRL."""

from collections.abc import Iterable

# Those that memplan does not model are here too, so that they are refused by name.
_TRL = (
    "SFT",
    "DPO",
    "CPO",
    "ORPO",
    "KTO",
    "Reward",
    "GRPO",
    "PPO",
    "RLOO",
    "Distillation",
    "OnlineDPO",
    "GKD",
    "BCO",
    "PRM",
    "XPO",
    "NashMD",
)
_SETTING = {name: name.lower().replace("onlinedpo", "online_dpo") for name in _TRL}

GENERATING = ("grpo", "rloo", "distillation")
# What a trainer takes by position between the model and its arguments.
SECOND_PARAMETER = {
    "dpo": "ref_model",
    "kto": "ref_model",
    "grpo": "reward_funcs",
    "rloo": "reward_funcs",
    "distillation": "teacher_model",
}
TRAINERS = {"Trainer": "transformers", "Seq2SeqTrainer": "transformers", "UnslothTrainer": "sft"} | {
    f"{name}Trainer": setting for name, setting in _SETTING.items()
}
# Plain TrainingArguments imply no trainer, because TRL's trainers accept them too.
CONFIGS = {"TrainingArguments": None, "Seq2SeqTrainingArguments": None, "UnslothTrainingArguments": "sft"} | {
    f"{name}Config": setting for name, setting in _SETTING.items()
}


def trainer_named_by(class_names: Iterable[str]) -> str | None:
    """The `trainer` setting of the first trainer class or config class that implies one."""
    return next((trainer for name in class_names if (trainer := TRAINERS.get(name) or CONFIGS.get(name))), None)
