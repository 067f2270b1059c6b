"""Launch commands, shell and Slurm scripts, and the machine at hand."""

import os

import pytest
from launching import FSDP, RECIPE, Folder, given, ranks, sizes, warned, with_smi


@pytest.fixture
def folder(memplan, tmp_path):
    return Folder(memplan, tmp_path)


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("accelerate launch --config_file fsdp.yaml train.py --config sft.yaml", "fsdp.yaml sft.yaml"),
        (
            "accelerate launch --num-processes=2 --config-file fsdp.yaml train.py --max_length 32 --config sft.yaml",
            "fsdp.yaml sft.yaml --num_processes 2 --max_length 32",
        ),
        (
            "python -m accelerate.commands.launch --config_file fsdp.yaml --multi_gpu train.py sft.yaml",
            "fsdp.yaml sft.yaml --distributed_type MULTI_GPU",
        ),
        (
            "accelerate launch --config_file fsdp.yaml --fsdp_offload_params false train.py sft.yaml",
            "fsdp.yaml sft.yaml --fsdp_config.offload_params false",
        ),
        (
            "accelerate launch --use_deepspeed --zero_stage 3 --num_processes 2 --mixed_precision bf16 t.py sft.yaml",
            "sft.yaml --distributed_type DEEPSPEED --zero_stage 3 --num_processes 2 --mixed_precision bf16",
        ),
        ("ACCELERATE_MIXED_PRECISION=bf16 accelerate launch train.py --max_length 64", "--max_length 64"),
        (
            "nohup uv run --with trl python3.11 -u -m torch.distributed.run --nnodes 2:4 --nproc 2 t.py sft.yaml",
            "sft.yaml --num_processes 4 --num_machines 2",
        ),
        (
            "/env/bin/torchrun --standalone --nproc-per-node=2 t.py sft.yaml --fsdp full_shard auto_wrap --no_bf16",
            "sft.yaml --num_processes 2 --fsdp full_shard auto_wrap --bf16 false",
        ),
        ("CUDA_VISIBLE_DEVICES=0,2,3 torchrun --nproc_per_node gpu t.py sft.yaml", "sft.yaml --num_processes 3"),
        ("time env CUDA_VISIBLE_DEVICES=0,1 python t.py sft.yaml", "sft.yaml --visible_gpus 2"),
        (
            """deepspeed --include a:0,1@b:2,3 t.py sft.yaml --deepspeed '{"zero_optimization": {"stage": 2}}'""",
            "sft.yaml --num_processes 4 --num_machines 2 --deepspeed.zero_optimization.stage 2",
        ),
        (
            "srun -N 1 --gres gpu:2 --mem=64G deepspeed t.py sft.yaml",
            "sft.yaml --num_processes 2 --host_memory 64GiB",
        ),
        (
            "trl dpo --max_length 64 --use_peft --lora_target_modules q_proj v_proj --num_processes 2",
            "--trainer dpo --max_length 64 --use_peft --lora_target_modules q_proj v_proj --num_processes 2",
        ),
        ("python train.py sft.yaml --rank 8 --gpu 0 --num_processes 4", "sft.yaml"),
    ],
)
def test_a_command_equals_its_settings(folder, command, flags):
    assert sizes(folder.estimate(f"--gpu A40 -- {command}")) == sizes(folder.estimate(f"{flags} --gpu A40"))


def test_trl_hands_the_rest_of_its_config_to_accelerate(folder):
    extra = "accelerate_config: fsdp2\nnum_processes: 4\nenv: {PYTORCH_CUDA_ALLOC_CONF: 'expandable_segments:True'}\n"
    folder.write("trl.yaml", RECIPE + extra)
    values = given(folder.estimate("-- trl sft --config trl.yaml --num_processes 2"))
    assert (values["trainer"], values["num_processes"], values["fsdp_config.version"]) == ("sft", 2, 2)
    assert values["pytorch_cuda_alloc_conf"] == "expandable_segments:True"


def test_accelerate_reads_its_default_config(folder):
    folder.write("hf/accelerate/default_config.yaml", FSDP)
    result = folder.estimate("-- accelerate launch train.py sft.yaml", env={"HF_HOME": folder.path / "hf"})
    assert sizes(result) == sizes(folder.estimate("fsdp.yaml sft.yaml"))
    assert "default_config.yaml" in warned(result, "default-config")


def test_all_gpu_ids_leave_the_visible_devices(folder):
    result = folder.estimate("-- CUDA_VISIBLE_DEVICES=0,1 accelerate launch --config_file fsdp.yaml train.py sft.yaml")
    assert given(result)["gpu_ids"] == ["0", "1"]
    assert result["verdict"] == "will_crash"


def test_an_old_accelerate_prefers_its_config(folder):
    old = "--versions.accelerate 1.4.0"
    launch = "accelerate launch --config_file fsdp.yaml --fsdp_offload_params false train.py sft.yaml"
    result = folder.estimate(f"{old} -- {launch}")
    assert sizes(result) == sizes(folder.estimate(f"fsdp.yaml sft.yaml {old}"))
    assert "fsdp.yaml:3" in warned(result, "setting-reaches-nothing")


def test_memplans_flags_override_the_command_and_unknown_options_warn(folder):
    result = folder.estimate("--max_length 16 -- python train.py --max_length 64 --gradient_checkpointng")
    assert given(result)["max_length"] == 16
    assert "gradient_checkpointing" in warned(result, "unknown-key")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("make train", "starts no job"),
        ("torchrun --nproc_per_node 2", "no script"),
        ("torchrun --nproc_per_node many train.py", "'many'"),
        ("accelerate launch --config_file missing.yaml train.py", "no file 'missing.yaml'"),
        ("accelerate launch --multi_gpu --use_fsdp train.py", "only one of"),
        ("python train.py --max_length", "needs a value"),
        ("python train.py --torch_compile", "torch.compile"),
        ("CUDA_VISIBLE_DEVICES=-1 python train.py", "leaves no card"),
        ("CUDA_VISIBLE_DEVICES= accelerate launch --config_file fsdp.yaml train.py", "leaves no card"),
        ("python ppo.py", "not modelled"),
    ],
)
def test_a_bad_command_is_refused(folder, command, message):
    assert message in folder.refusal(f"-- {command}")


SLURM = r"""#!/bin/bash
#SBATCH --job-name="a run"
#SBATCH -N2 --gres=gpu:a40:4  # each node
#SBATCH --cpus-per-task 8
#SBATCH --mem-per-cpu=4G
##SBATCH --mem=1G
source ~/env/bin/activate
cd "$(dirname "$0")"
export PYTORCH_CUDA_ALLOC_CONF='expandable_segments:True'
python prepare.py > prepare.log 2>&1
cat <<EOF
it's not torchrun other.py
EOF
LAUNCH="accelerate launch --config_file ../fsdp.yaml --main_process_ip $(scontrol show hostnames | head -n 1) \
  --num_machines $SLURM_NNODES --num_processes $((SLURM_NNODES * SLURM_GPUS_ON_NODE)) --machine_rank \$SLURM_PROCID"
ARGS=(
  --max_length "${LENGTH:-32}"  # tokens
  --output_dir "runs/$(date +%F)"
)
ARGS+=(--per_device_train_batch_size 3)
srun --label bash -c "$LAUNCH train.py ${ARGS[*]}" 2>&1 | tee log
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_slurm_script_equals_its_settings(folder, line_end):
    folder.write("jobs/run.sbatch", SLURM.replace("\n", line_end))
    flags = (
        "fsdp.yaml --gpu A40 --host_memory 32GiB --num_machines 2 --num_processes 8 --max_length 32 "
        "--per_device_train_batch_size 3 --pytorch_cuda_alloc_conf expandable_segments:True"
    )
    assert sizes(folder.estimate("jobs/run.sbatch")) == sizes(folder.estimate(flags))
    assert given(folder.estimate("jobs/run.sbatch", env={"LENGTH": 48}))["max_length"] == 48
    assert folder.estimate("-- sbatch --mem 100G jobs/run.sbatch")["host"]["capacity"] == 100 * 2**30


def test_a_sites_own_name_for_a_card_gives_no_verdict(folder):
    folder.write("run.sh", "#SBATCH --gpus-per-node=big:1\npython train.py sft.yaml\n")
    result = folder.estimate("run.sh")
    assert result["verdict"] == "unknown" and "--gpu" in warned(result, "card-unknown")


@pytest.mark.parametrize(
    ("script", "length"),
    [
        ("N=16\nN=${N}0\npython train.py --max_length=$N", 160),
        ("run() {\n  python train.py --max_length $((N * $1))\n}\nN=8\nrun 3", 24),
        ("N=8\nif true; then\n  N=40\n  python train.py --max_length $N\nfi", 40),
        (": ${N:=12}\nN=99 python train.py --max_length $N $OPTIONS", 12),
        ("source vars.sh && eval python train.py --max_length \\$N &", 20),
        ('M=long; N=8; [ "$M" = long ] && N=32\npython train.py --max_length $N', 32),
        ("N=8; [ $N -gt 9 -o a != a ] && N=9 || N=32\npython train.py --max_length $N", 32),
        ("N=8; if ! test -n ''; then N=32; else N=$(cat n); fi\npython train.py --max_length $N", 32),
        (
            'M=7b; if [[ $M == "7*" ]]; then N=8\nelif [[ $M == 7* && 1 -lt 2 ]]; then N=32; fi\n'
            "python train.py --max_length $N",
            32,
        ),
        ("M=b; case $M in\n a) N=8 ;;\n (c | b) N=32 ;;\n *) N=9\nesac\npython train.py --max_length $N", 32),
        ("[ a = b ] && { python train.py --max_length 8; }\npython train.py --max_length 32", 32),
        ("f() { N=32; if [ $1 = a ]; then return; fi; N=8; }\nf a\npython train.py --max_length $N", 32),
        ("for N in 28; do python train.py --max_length `expr $N + 1`; done", 29),
    ],
)
def test_variables(folder, script, length):
    folder.write("vars.sh", "export N=20\n")
    folder.write("run", script + "\n")
    assert given(folder.estimate("run"))["max_length"] == length


@pytest.mark.parametrize(
    "before",
    [
        "N=$(cat length.txt)",
        "# N is never set",
        "N=$1",
        "N=8; if [ -f big ]; then N=4096; fi",
        "N=8; [ -f big ] && N=4096",
        "N=8; case $SIZE in big) N=4096 ;; esac",
        "N=8; case a in a) : ;& b) N=4096 ;; esac",
        "N=8; if nvidia-smi && [ a = a ]; then N=4096; fi",
        "N=8; [[ -f big || a == b ]] && N=4096",
        "N=8; M=a; while :; do if [ $M = b ]; then N=4096; fi; M=b; done",
        "N=8; read N",
        "N=8; printf -v N %s 4096",
        'N=8; printf -v "$(cat name)" %s 4096',
        'N=8; declare "$(cat name)"=4096',
        "N=8; (( N *= 512 ))",
        "for N in 8 4096; do",
    ],
)
def test_a_value_that_needs_running_is_never_a_default(folder, before):
    folder.write("run.sh", f"{before}\npython train.py sft.yaml \\\n  --max_length $N\n")
    message = folder.refusal("run.sh --gpu A40")
    assert "run.sh:3" in message and "unknown" in message and "--max_length" in message
    assert folder.estimate("run.sh --gpu A40 --max_length 32")["verdict"] == "fits"


def test_counting_the_cards_means_all_of_them(folder):
    folder.write("run.sh", "torchrun --nproc_per_node $(nvidia-smi -L | wc -l) train.py sft.yaml\n")
    assert ranks(folder.estimate("run.sh --node g5.12xlarge")) == 4


def test_nothing_is_run_and_other_launches_are_named(folder):
    folder.write("run.sh", "touch a\npython train.py sft.yaml --run_name $(touch b) > c\npython train.py --bf16\n")
    assert "run.sh:3" in warned(folder.estimate("run.sh"), "several-commands")
    assert not any((folder.path / name).exists() for name in "abc")


SMALL, LARGE = "python train.py sft.yaml", "python train.py sft.yaml --max_length 128"


@pytest.mark.parametrize(("size", "length"), [("small", 64), ("big", 128)])
def test_only_the_branch_that_runs_counts(folder, size, length):
    folder.write("if.sh", f'if [ "$1" = small ]; then\n{SMALL}\nelse\n{LARGE}\nfi\n')
    folder.write("exit.sh", f'if [ "$1" = small ]; then\n{SMALL}\nexit\nfi\n{LARGE}\n')
    for script in ("if.sh", "exit.sh"):
        result = folder.estimate(f"--gpu A40 -- bash {script} {size}")
        assert (result["verdict"], given(result)["max_length"]) == ("fits", length)


@pytest.mark.parametrize(
    ("script", "line"),
    [
        (f"{SMALL}\n{LARGE}", 2),
        (f"if [ -f small ]; then {SMALL}\nelse {LARGE}; fi", 2),
        (f"{LARGE}\ntorchrun train.py sft.yaml", 1),
        (f"{SMALL} &\n{SMALL} &\nwait", 2),
        (f"for S in 1 2; do\n{SMALL} --seed $S &\ndone", 2),
        (f"cat > sft.yaml <<EOF\nmax_length: 4096\nEOF\n{SMALL}", 1),
        (f"{{\necho 'bf16: true'\n}} >> ./sft.yaml\n{SMALL}", 3),
        (f"sed -i s/64/4096/ *.yaml\n{SMALL}", 1),
        (f"{SMALL}\nsed -i s/64/4096/ sft.yaml\n{SMALL}", 2),
        (f"cp big/sft.yaml .\n{SMALL}", 1),
        (f"source ./missing.sh\n{SMALL}", 1),
    ],
)
def test_what_a_script_leaves_open_never_fits(folder, script, line):
    folder.write("run.sh", script + "\n")
    result = folder.estimate("run.sh --gpu A40")
    assert result["verdict"] == "tight" and f"run.sh:{line}" in result["summary"]


@pytest.mark.parametrize(
    "script",
    [
        f"{SMALL} --seed 1 &\nwait\n{SMALL} --seed 2 --output_dir other",
        "python prepare_train_data.py\ntorchrun train.py sft.yaml",
        f"cp sft.yaml $OUT/\ncp sft.yaml copy.yaml\nsed s/64/4096/ sft.yaml > other.yaml\n{SMALL}",
        f"{SMALL}\nsed -i s/64/4096/ sft.yaml",
        f"if [ a = b ]; then echo > sft.yaml; source missing.sh; fi\n{SMALL}",
    ],
)
def test_what_cannot_change_the_job_leaves_it_fitting(folder, script):
    folder.write("run.sh", script + "\n")
    assert folder.estimate("run.sh --gpu A40")["verdict"] == "fits"


@pytest.mark.parametrize(
    ("option", "key"),
    [
        ("--max_seq_len 32768", "max_length"),
        ("--max_source_length 32768", "max_length"),
        ("--max_target_length 32768", "max_length"),
        ("data.max_length=32768", "max_length"),
        ("+data.seq_len=32768", "max_length"),
        ("--batch_size 512", "per_device_train_batch_size"),
    ],
)
def test_a_scripts_own_name_for_a_size_never_fits(folder, option, key):
    result = folder.estimate(f"--gpu A40 -- python train.py {option}")
    assert result["verdict"] == "tight" and key in result["summary"]
    assert folder.estimate(f"--gpu A40 --{key} 4 -- python train.py {option}")["verdict"] == "fits"


def test_a_scripts_other_options_only_warn(folder):
    result = folder.estimate("--gpu A40 -- python train.py --min_length 4 --eval_batch_size 4 --training_args x")
    message = warned(result, "unknown-key")
    assert result["verdict"] == "fits" and "reaches nothing" not in message and "learning_rate" not in message


def test_settings_inside_an_unknown_object_never_fit(folder):
    folder.write("sft.yaml", RECIPE + "training_args:\n  max_length: 8192\n  per_device_train_batch_size: 2\n")
    assert "unknown (max_length)" in folder.estimate("sft.yaml --gpu A40")["summary"]
    assert folder.estimate("sft.yaml --gpu A40 --max_length 32")["verdict"] == "fits"


def test_a_length_of_none_is_no_limit(folder):
    folder.write("open.yaml", RECIPE.replace("64", "null"))
    for words in ("open.yaml", "-- trl sft --config sft.yaml --max_length None"):
        assert "unknown (max_length)" in folder.estimate(f"--gpu A40 {words}")["summary"]
    for words in ("open.yaml --max_length 32", "open.yaml --versions.trl 0.14.0", "sft.yaml --max_length null"):
        assert folder.estimate(f"--gpu A40 {words}")["verdict"] == "fits"


def test_dpo_without_a_limit_takes_the_prompt_and_the_completion(folder):
    folder.write("dpo.yaml", "beta: 0.1\nmax_length: null\nmax_prompt_length: 24\nmax_completion_length: 40\n")
    old = "dpo.yaml --gpu A40 --versions.trl 0.15.0"
    assert sizes(folder.estimate(old)) == sizes(folder.estimate(f"{old} --max_length 64"))
    assert folder.estimate(old)["verdict"] == "fits"
    assert folder.estimate("dpo.yaml --gpu A40")["verdict"] == "tight"


@pytest.mark.parametrize("flags", ["--max_length 32 --max_seq_length 16", "--max_seq_length 16 --max_length 32"])
def test_two_spellings_among_flags_conflict_as_in_a_file(folder, flags):
    result = folder.estimate(flags)
    assert given(result)["max_length"] == 32 and "max_seq_length" in warned(result, "conflicting-keys")
    assert not warned(folder.estimate(flags.replace("16", "32.0")), "conflicting-keys")


def test_a_card_without_a_profile_goes_by_its_capacity(folder):
    result = folder.estimate("sft.yaml --gpu 'RTX 4060 Ti' --gpu_memory 8GiB")
    assert result["gpu"]["capacity"] == 8 * 2**30 and "RTX 4060 Ti" in warned(result, "card-unknown")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo hello\n", "no command"),
        ("\npython train.py --run_name 'open\n", "run.sh:2: a quote"),
        ("python train.py \\ \n  --bf16\n", "a blank follows the backslash"),
        ("python train.py $(cat options)\n", "may hold any option"),
        ("python train.py --config $RECIPE\n", "$RECIPE"),
        ("A=xx\n" + "A=$A$A\n" * 60, "limit"),
        ("f() { f; f; }\nf\n", "limit"),
        ("bash run.sh\n", "limit"),
        ("echo " + "$(" * 5000, "never closed"),
        ("#" * 300_000, "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_script_is_refused(folder, script, message):
    folder.write("run.sh", script)
    assert message in folder.refusal("run.sh")


def test_auto_reads_the_cards_and_the_host(folder):
    env = with_smi(folder, "echo 'NVIDIA A100-SXM4-80GB, 81920'; echo 'NVIDIA A40, 46068'; echo 'NVIDIA A40, 46068'")
    launch = "--gpu auto -- torchrun --nproc_per_node gpu train.py sft.yaml"
    result = folder.estimate(launch, env=env)
    assert (result["gpu"], ranks(result)) == (folder.estimate("sft.yaml --gpu A40 --num_processes 3")["gpu"], 3)
    assert 0 < result["host"]["capacity"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    first = folder.estimate(launch, env=env | {"CUDA_VISIBLE_DEVICES": 0})
    assert (first["gpu"]["capacity"] // 2**30, ranks(first)) == (79, 1)


def test_auto_asks_about_a_card_without_a_profile(folder):
    env = with_smi(
        folder, "case $1 in *compute_cap) echo 7.5 ;; *reserved) echo 200 ;; *) echo 'Quadro X, 8192' ;; esac"
    )
    result = folder.estimate("sft.yaml --gpu auto --tf32", env=env)
    assert result["gpu"]["capacity"] == 7992 * 2**20
    assert warned(result, "tf32-needs-ampere")


def test_auto_goes_on_if_the_driver_tells_only_the_total(folder):
    env = with_smi(folder, "case $1 in *total) echo 'Quadro X, 8192' ;; *) exit 2 ;; esac")
    result = folder.estimate("sft.yaml --gpu auto", env=env)
    assert (result["verdict"], result["gpu"]["capacity"]) == ("tight", 8 * 2**30)
    assert folder.estimate("sft.yaml --gpu auto --gpu_memory 7GiB", env=env)["verdict"] == "fits"


def test_auto_takes_the_card_that_the_command_chooses(folder):
    env = with_smi(folder, "echo 'Tesla T4, 15360'; echo 'NVIDIA A100-SXM4-80GB, 81920'")
    assert "T4" in warned(folder.estimate("sft.yaml --gpu auto", env=env), "cards-differ")
    for order, verdict in [("", "tight"), ("CUDA_DEVICE_ORDER=PCI_BUS_ID", "fits")]:
        launch = f"--gpu auto -- {order} CUDA_VISIBLE_DEVICES=1 python train.py sft.yaml"
        result = folder.estimate(launch, env=env | {"CUDA_VISIBLE_DEVICES": 0})
        assert (result["verdict"], result["gpu"]["capacity"] // 2**30) == (verdict, 79)


def test_a_plan_can_be_made_for_the_machine_at_hand(folder):
    env = with_smi(folder, "echo 'NVIDIA A40, 46068'")
    assert folder.memplan.output("plan", "--model", "Qwen/Qwen2.5-7B", "--gpu", "auto", env=env)


@pytest.mark.parametrize(
    ("body", "message"),
    [("echo 'no driver'; exit 9", "no driver"), ("echo nonsense", "not understood"), (":", "no card")],
)
def test_auto_says_why_it_cannot_tell(folder, body, message):
    assert "cannot be run" in folder.refusal("--gpu auto", env={"PATH": folder.path / "bin"})
    assert message in folder.refusal("--gpu auto", env=with_smi(folder, body))


def test_auto_does_not_wait_for_ever(folder):
    assert "did not answer" in folder.refusal("--gpu auto", env=with_smi(folder, "exec /bin/sleep 60"))


@pytest.mark.parametrize(
    ("line", "key", "read_by", "dropped_by"),
    [
        ("torch_dtype: float16", "dtype", "0.26.2", "0.27.0"),
        ("dtype: float16", "dtype", "0.23.0", "0.22.2"),
        ("max_seq_length: 32", "max_length", "0.19.1", "0.20.0"),
        ("max_length: 32", "max_length", "0.16.0", "0.15.2"),
        ("use_liger: true", "use_liger_kernel", "0.17.0", "0.18.0"),
    ],
)
@pytest.mark.parametrize("start", ["trl sft", "python -m trl.scripts.sft"])
def test_trls_own_scripts_know_only_their_releases_names(folder, start, line, key, read_by, dropped_by):
    folder.write("r.yaml", f"output_dir: out\n{line}\n")
    assert key in given(folder.estimate(f"--versions.trl {read_by} -- {start} --config r.yaml"))
    dropped = folder.estimate(f"r.yaml --versions.trl {dropped_by} -- {start} --config r.yaml")
    assert key not in given(dropped)
    assert f"r.yaml:2: {line.split(':')[0]}: reaches nothing" in warned(dropped, "setting-reaches-nothing")
    assert key in given(folder.estimate(f"--versions.trl {dropped_by} -- python sft.py --config r.yaml"))


def test_trls_own_script_runs_none_of_the_users_code(folder):
    folder.write("r.yaml", "output_dir: out\nupcast_trainable: true\n")
    result = folder.estimate("-- trl sft --config r.yaml")
    assert "upcast_trainable" not in given(result)
    assert "a script of your own" in warned(result, "setting-reaches-nothing")


def test_an_older_name_holds_while_trls_release_is_only_assumed(folder):
    folder.write("r.yaml", "output_dir: out\nmax_seq_length: 32\n")
    result = folder.estimate("-- trl sft --config r.yaml")
    assert given(result)["max_length"] == 32
    assert "write 'max_length'" in warned(result, "setting-may-reach-nothing")


@pytest.mark.parametrize(("trl", "length"), [("0.15.2", 16), ("0.19.1", 16), ("1.9.0", 32)])
def test_of_two_spellings_trl_takes_its_releases(folder, trl, length):
    folder.write("r.yaml", "max_length: 32\nmax_seq_length: 16\n")
    assert given(folder.estimate(f"--versions.trl {trl} -- trl sft --config r.yaml"))["max_length"] == length


@pytest.mark.parametrize(
    ("tasks", "launch", "cure"),
    [
        ("--ntasks-per-node=4", "srun torchrun --nnodes 2 --nproc_per_node 4", "--ntasks-per-node=1"),
        ("--ntasks=8", "srun accelerate launch --num_machines 2 --num_processes 8", "--ntasks-per-node=1 --ntasks=2"),
        ("--ntasks-per-node=4", "srun --ntasks-per-node=1 torchrun --nnodes 2 --nproc_per_node 4", ""),
        ("--ntasks-per-node=4", "srun torchrun --nnodes 8 --nproc_per_node 1", ""),
        ("--ntasks-per-node=4", "torchrun --nproc_per_node 4", ""),
        ("--ntasks-per-node=4", "srun python", ""),
    ],
)
def test_a_launcher_wants_one_task_on_each_node(folder, tasks, launch, cure):
    folder.write("job.slurm", f"#!/bin/bash\n#SBATCH -N 2 --gpus-per-node=4 {tasks}\n{launch} train.py sft.yaml\n")
    result = folder.estimate("job.slurm --gpu A40")
    assert warned(result, "srun-launchers").partition("; give ")[2] == cure
    assert result["verdict"] == ("tight" if cure else "fits")


@pytest.mark.parametrize(("script", "trainer"), [("gkd.py", "gkd"), ("run-online-dpo.py", "online_dpo")])
def test_a_script_named_for_a_trainer_that_generates_is_refused(folder, script, trainer):
    assert f"{trainer}, which trains on generated text" in folder.refusal(f"-- python {script} --config sft.yaml")
