"""What the calls of transformers, PEFT, TRL and the standard library make, and do to what was made."""

from __future__ import annotations

import ast
import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._trainers import CONFIGS, TRAINERS
from . import operators
from .environment import Environment
from .job import Job, Observed
from .parsers import CommandLine
from .values import (
    UNKNOWN,
    Call,
    Fallback,
    Field,
    Function,
    LeftToCommand,
    OwnCard,
    Place,
    Record,
    Symbol,
    Unknown,
    is_record,
    merge,
    truth,
)

if TYPE_CHECKING:
    from .interpreter import Interpreter

_MODEL_CLASS = re.compile(r"Auto(Peft)?Model|AutoLigerKernel|Fast\w*Model$|\w+For[A-Z]|\w+LMHeadModel$")
_QUANTIZER = re.compile(r"(?i)(gptq|awq|hqq|quanto|eetq|torchao|aqlm|finegrainedfp8|fbgemmfp8|mxfp4)Config")
_BY_TRL_FROM_OPTIONS = ("get_peft_config", "get_quantization_config", "get_kbit_device_map")
_DATACLASS_PARSERS = ("parse_args_into_dataclasses", "parse_args_and_config", "parse")
_MODEL_CASTS = {"half": "float16", "bfloat16": "bfloat16", "float": "float32"}
_GRAD_SWITCHES = ("requires_grad_", "set_requires_grad")
_NOT_COUNTED = {
    "FullyShardedDataParallel": "wrapping the model by hand",
    "fully_shard": "wrapping the model by hand",
    "DistributedDataParallel": "wrapping the model by hand",
    "FullyShardedDataParallelPlugin": "an FSDP plugin made in code (give its keys in `fsdp_config`)",
    "DeepSpeedPlugin": "a DeepSpeed plugin made in code (give its keys in `deepspeed`)",
    "resize_token_embeddings": "resizing the embeddings",
    "compute_loss": "a trainer's own compute_loss",
    "training_step": "a trainer's own training_step",
    "create_optimizer": "a trainer's own create_optimizer",
}


class Libraries:
    def __init__(self, script: Path, command_line: CommandLine, environment: Environment) -> None:
        self.environment = environment
        self._script = script
        self._command_line = command_line
        self._seen = Observed()
        self._trained: tuple[Record, Job] | None = None
        self._evaluations: dict[str, Place] = {}  # the trainer's methods, called before or after training

    def has_trainer(self) -> bool:
        return self._seen.last("trainer") is not None

    def job(self) -> Job:
        job = self._trained[1] if self._trained else Job(self._script, self._seen, self._seen.last("trainer"))
        if "evaluate" in self._evaluations:
            job.add({"do_eval": Field(True, self._evaluations["evaluate"])})
        if "predict" in self._evaluations:
            job.not_counted(self._evaluations["predict"], "prediction on a test set")
        return job

    def missing_attribute(self, record: Record, name: str) -> Any:
        if name == "__dict__" or (record.kind == "model" and name in ("config", "model", "base_model")):
            return record
        if record.kind == "options" and record.class_name:
            return self._command_line.library_option(name)
        return UNKNOWN

    def set_part(self, run: Interpreter, owner: Any, name: Any, value: Any, place: Place) -> None:
        if name == "requires_grad" and not is_record(owner, "dict"):
            self._switch_gradients(value, place)
        elif isinstance(owner, Record):
            run.store(owner, name, value, place)
        elif isinstance(owner, list):
            owner[:] = [UNKNOWN]
        elif owner == Symbol("os.environ") and isinstance(name, str):
            self._set(run, f"env.{name}", value, place)
            self.environment.set(name, UNKNOWN if run.doubt_since else value)

    def _switch_gradients(self, value: Any, place: Place) -> None:
        if self._seen.may_have_adapters():
            self._seen.not_counted["this change to `requires_grad`, made after the adapters,"] = place
        elif value is not True:  # without adapters, everything is taken as trained
            self._seen.freezing = place

    def note_subclass(self, run: Interpreter, cls: Record) -> None:
        """A library may call the methods of its subclass at any time, as Trainer does a callback's."""
        for node in ast.walk(cls.place.node) if cls.class_name else ():
            run.tick()
            if isinstance(node, ast.Attribute) and (
                node.attr in _GRAD_SWITCHES or (node.attr == "requires_grad" and isinstance(node.ctx, ast.Store))
            ):
                self._seen.not_counted["a method's change to `requires_grad`"] = run.place(node)

    def _set(self, run: Interpreter, key: str, value: Any, place: Place) -> None:
        """A setting that belongs to no object."""
        self._seen.settings[key] = Field(UNKNOWN if run.doubt_since and key.startswith("env.") else value, place)

    def _make(self, run: Interpreter, kind: str, class_name: str, call: Call, *positional_names: str) -> Record:
        record = run.new_record(kind, call, *positional_names, class_name=class_name)
        self._seen.records.append(record)
        return record

    def instantiate_subclass(self, run: Interpreter, cls: Record, call: Call) -> Record | None:
        """An instance of the script's own trainer or arguments. None for any other class."""
        if cls.class_name not in TRAINERS and cls.class_name not in CONFIGS:
            return None
        for name, part in cls.fields.items():
            self._note_if_not_counted(name, part.place)
        instance: Record = self._construct(run, Symbol(cls.class_name), call)
        if instance.kind == "arguments":
            instance.kind = "options"  # of which only the known settings are read
            instance.fields = cls.fields | instance.fields
        return instance

    def call(self, run: Interpreter, callee: Any, call: Call) -> Any:
        result = UNKNOWN
        if isinstance(callee, Symbol):
            self._note_call(callee.name, call)
            for attempt in (self._construct, self._change_model, self._call_standard):
                if (result := attempt(run, callee, call)) is not UNKNOWN:
                    return result
        self._hand_over(run, call)
        return result

    def _note_call(self, name: str, call: Call) -> None:
        self._note_if_not_counted(name, call.place)
        if name in _GRAD_SWITCHES:
            self._switch_gradients(call.keyword("requires_grad", [True, *call.values()][-1]), call.place)

    def _note_if_not_counted(self, name: str, place: Place) -> None:
        if name in _NOT_COUNTED:
            self._seen.not_counted[_NOT_COUNTED[name]] = place

    def _hand_over(self, run: Interpreter, call: Call) -> None:
        """Code that is not read may call the functions that it gets. If it gets a length, it is likely a tokenizer."""
        for argument in (*call.positional, *call.keywords.values()):
            if isinstance(argument.value, Function):
                run.invoke(argument.value, Call(call.place, [], {}, unread=call.place))
        if "max_length" in call.keywords and {"truncation", "padding"} & call.keywords.keys():
            self._seen.lengths.append(call.keywords["max_length"])

    def _construct(self, run: Interpreter, callee: Symbol, call: Call) -> Any:
        name = callee.name
        if name in ("from_pretrained", "from_config"):
            return self._load(run, Symbol(callee.path.rpartition(".")[0]).name, call)
        if name in TRAINERS:
            second = ("ref_model",) if TRAINERS[name] in ("dpo", "kto") else ()
            return self._make(run, "trainer", name, call, "model", *second, "args", "data_collator")
        if name in CONFIGS:
            return self._make(run, "arguments", name, call, "output_dir")
        if name == "BitsAndBytesConfig":
            return self._make(run, "quantization", name, call, "load_in_8bit", "load_in_4bit")
        if quantizer := _QUANTIZER.fullmatch(name):
            method = {"quant_method": Field(quantizer[1].lower(), call.place)}
            return self._make(run, "quantization", name, Call(call.place, [], method))
        if name == "LoraConfig":
            return self._make(run, "peft", name, call, "task_type")
        if callee.path.startswith("peft.") and name.endswith("Config") and name not in ("PeftConfig", "LoftQConfig"):
            return self._make(run, "peft", name, Call(call.place, [], {"peft_type": Field(name[:-6], call.place)}))
        if name.startswith("DataCollator"):
            return run.new_record("collator", call, class_name=name)
        if name in ("ArgumentParser", "HfArgumentParser", "TrlParser", "H4ArgumentParser"):
            classes = call.named("dataclass_types").get("dataclass_types")
            fields = {"dataclass_types": classes} if classes and name != "ArgumentParser" else {}
            return Record("parser", call.place, run.clock, fields)
        return LeftToCommand() if name in _BY_TRL_FROM_OPTIONS else UNKNOWN

    def _load(self, run: Interpreter, class_name: str, call: Call) -> Any:
        model: Any = next(iter(call.values()), None)
        if class_name.startswith("PeftModel"):
            model = self._model_or_stand_in(run, call.keyword("model", model), call.place)
            run.store(model, "peft_in_script", True, call.place)
            run.store(model, "peft_config", UNKNOWN, call.place)
            return model
        if "Tokenizer" in class_name:
            if "model_max_length" in call.keywords:
                self._seen.lengths.append(call.keywords["model_max_length"])
            return UNKNOWN
        if class_name.endswith("Config"):
            return run.new_record("dict", call, "pretrained_model_name_or_path")
        if not _MODEL_CLASS.match(class_name):
            return UNKNOWN
        model = self._make(run, "model", class_name, call, "pretrained_model_name_or_path")
        if not class_name.startswith("Fast"):
            return model
        self._seen.not_counted["Unsloth"] = call.place
        return [model, UNKNOWN]  # with its tokenizer

    def _model_or_stand_in(self, run: Interpreter, model: Any, place: Place) -> Record:
        if isinstance(model, Record) and model.kind == "model":
            return model
        return self._make(run, "model", "", Call(place, [], {}, unread=place))  # code that is not read loaded it

    def _change_model(self, run: Interpreter, callee: Symbol, call: Call) -> Any:
        place = call.place
        if callee.name.startswith("apply_liger_kernel_to"):
            self._set(run, "use_liger_kernel", UNKNOWN if run.doubt_since else True, place)
            return None
        if callee.name in ("prepare_model_for_kbit_training", "prepare_model_for_int8_training"):
            given = call.named("model", "use_gradient_checkpointing", "gradient_checkpointing_kwargs")
            changes = {"prepare_model_for_kbit_training": Field(True, place)}
            changes["checkpointing_if_quantized"] = given.get("use_gradient_checkpointing", Field(True, place))
            changes |= {key: given[key] for key in ["gradient_checkpointing_kwargs"] if key in given}
        elif callee.name == "get_peft_model":
            given = call.named("model", "peft_config")
            changes = {"peft_in_script": Field(True, place), "peft_config": Field(UNKNOWN, place)}
            changes |= {key: given[key] for key in ("peft_config", "autocast_adapter_dtype") if key in given}
        elif callee.path == "torch.compile":
            given, changes = call.named("model"), {"torch_compile": Field(True, place)}
        else:
            return UNKNOWN
        model = self._model_or_stand_in(run, given["model"].value if "model" in given else None, place)
        for key, change in changes.items():
            run.store(model, key, *change)
        return model

    def _call_standard(self, run: Interpreter, callee: Symbol, call: Call) -> Any:
        values = call.values()
        match callee.path, values:
            case "dataclasses.replace" | "copy.replace" | "copy.copy" | "copy.deepcopy", [Record() as original]:
                return self._changed_copy(run, original, call)
            case "dict" | "types.SimpleNamespace" | "argparse.Namespace", [] | [_]:
                record = Record("dict", call.place, run.clock)
                for other in (*values, run.new_record("dict", call)):
                    run.update(record, other, call.place)
                return record
            case "vars" | "dataclasses.asdict", [Record() as record]:
                return record
            case "dataclasses.field", []:
                factory = call.keyword("default_factory")
                if isinstance(factory, Function):
                    return run.invoke(factory, Call(call.place, [], {}))
                return call.keyword("default", UNKNOWN)
            case "getattr", [owner, str(name), *_]:
                return run.attribute(owner, name)
            case "setattr" | "object.__setattr__", [owner, name, value]:
                return self.set_part(run, owner, name, value, call.place)
            case "os.environ.setdefault", [str(name), value]:
                if name not in self.environment:
                    self._set(run, f"env.{name}", value, call.place)
                    self.environment.set(name, UNKNOWN if run.doubt_since else self.environment.get(name, value))
                return self.environment.get(name)
            case "os.putenv", [name, value]:
                return self.set_part(run, Symbol("os.environ"), name, value, call.place)
            case ("os.environ.get" | "os.getenv", ["LOCAL_RANK", *_]) | ("int", [OwnCard()]):
                return OwnCard()
            case "os.environ.get" | "os.getenv", [str(name), *default]:
                return self.environment.get(name, call.keyword("default", next(iter(default), None)))
            case "torch.cuda.set_per_process_memory_fraction", _ if values[:1] != [1]:
                self._set(run, "allocator_limit", UNKNOWN, call.place)
            case "torch.cuda.current_device", []:
                return OwnCard()
            case "torch.cuda.is_available", []:
                return True
            case "torch.device", [str(device)]:
                return device
            case "fire.Fire" | "typer.run", [Function() as function]:
                run.invoke(function, self._command_line.call_from_command(function, call.place))
                return None
            case "accelerate.notebook_launcher", _:
                self._set(run, "launcher", "torchrun", call.place)
                self._set(run, "num_processes", call.keyword("num_processes", UNKNOWN), call.place)
        return UNKNOWN if call.keywords else operators.with_fallbacks(operators.call_builtin, callee.path, *values)

    def _changed_copy(self, run: Interpreter, original: Record, call: Call) -> Record:
        run.tick(len(original.fields))
        copy = dataclasses.replace(original, born=run.clock, fields=dict(original.fields))
        run.update(copy, run.new_record("dict", call), call.place)
        if original in self._seen.records:
            copy.place = call.place
            self._seen.records.append(copy)
        return copy

    def call_method(self, run: Interpreter, owner: Any, name: str, call: Call) -> Any:
        self._note_call(name, call)
        if isinstance(owner, str | Fallback):
            return operators.with_fallbacks(operators.call_text_method, owner, name, *call.values())
        if isinstance(owner, list):
            if name not in ("copy", "count", "index"):
                certain = name == "append" and not run.doubt_since and len(owner) < operators.LONGEST
                owner[:] = owner + call.values() if certain else [UNKNOWN]
            return list(owner) if name == "copy" else UNKNOWN
        if is_record(owner, "model"):
            return self._model_method(run, owner, name, call)
        if is_record(owner, "parser"):
            return self._parser_method(run, owner, name, call)
        if is_record(owner, "dict") or (name == "update" and is_record(owner, "arguments", "options", "peft")):
            return self._dict_method(run, owner, name, call)
        if name == "train" and (is_record(owner, "trainer") or (isinstance(owner, Unknown) and self.has_trainer())):
            if truth(call.keyword("resume_from_checkpoint", next(iter(call.values()), None))):
                self._seen.not_counted["reading a checkpoint to resume from"] = call.place
            self._train(owner if isinstance(owner, Record) else None, call.place)
        elif name in ("evaluate", "predict") and is_record(owner, "trainer") and not run.doubt_since:
            self._evaluations.setdefault(name, call.place)
        elif is_record(owner, "arguments", "options") and name.startswith("set_"):
            owner.unread = call.place
        self._hand_over(run, call)
        return UNKNOWN

    def _train(self, trainer: Record | None, place: Place) -> None:
        """The job is what stands when training first starts."""
        if self._trained is None and (trainer := trainer or self._seen.last("trainer")):
            self._trained = trainer, Job(self._script, self._seen, trainer)
        elif self._trained and trainer and trainer.place != self._trained[0].place:
            self._trained[1].not_counted(place, "a second trainer's run")

    def _model_method(self, run: Interpreter, model: Record, name: str, call: Call) -> Any:
        if name in ("gradient_checkpointing_enable", "gradient_checkpointing_disable"):
            run.store(model, "gradient_checkpointing", name.endswith("enable"), call.place)
            for key, argument in call.named("gradient_checkpointing_kwargs").items():
                run.store(model, key, *argument)
        elif name == "add_adapter" and call.positional:
            run.store(model, "peft_in_script", True, call.place)
            run.store(model, "peft_config", *call.positional[-1])
        elif name == "load_adapter":
            run.store(model, "peft_in_script", True, call.place)
            run.store(model, "peft_config", UNKNOWN, call.place)
        elif name in (*_MODEL_CASTS, "to"):
            dtypes = [value for value in (*call.values(), call.keyword("dtype")) if isinstance(value, Symbol)]
            if name != "to" or dtypes:
                run.store(model, "cast_to", dtypes[0] if dtypes else _MODEL_CASTS[name], call.place)
        elif name not in ("cuda", "train", "eval", "requires_grad_"):
            return UNKNOWN
        return model

    def _parser_method(self, run: Interpreter, parser: Record, name: str, call: Call) -> Any:
        if name == "add_argument":
            self._command_line.add_argument(parser, call)
        elif name in ("add_argument_group", "add_mutually_exclusive_group"):
            return parser
        elif name == "set_defaults":
            for key, (value, place) in call.keywords.items():
                parser.fields[key] = Field(merge(parser.get(key, value), value), place)
        elif name in ("parse_args", "parse_known_args"):
            options = Record("options", call.place, run.clock, dict(parser.fields))
            return options if name == "parse_args" else [options, UNKNOWN]
        elif name in (*_DATACLASS_PARSERS, "parse_json_file", "parse_yaml_file"):
            classes = parser.get("dataclass_types")
            classes = classes if isinstance(classes, list) else [classes]
            parsed = [self._command_line.parse_dataclass(cls, call.place, run.clock) for cls in classes]
            for options in parsed:
                if isinstance(options, Record):
                    self._seen.records.append(options)
                    run.initialize(options, Call(call.place, [], {}))
            return parsed
        return UNKNOWN

    def _dict_method(self, run: Interpreter, record: Record, name: str, call: Call) -> Any:
        match name, call.values():
            case "update", others:
                for other in (*others, run.new_record("dict", call)):
                    run.update(record, other, call.place)
            case "copy", []:
                return Record("dict", call.place, run.clock, dict(record.fields), unread=record.unread)
            case "get" | "pop" | "setdefault", [str(key), *default]:
                fallback = UNKNOWN if record.unread or truth(record) is None else next(iter(default), None)
                value = record.get(key, fallback)
                if name != "get":
                    run.store(record, key, None if name == "pop" else value, call.place)
                return value
        return UNKNOWN
