"""Which of Slurm's options holds, and the variables that they set."""

import pytest
from launching import Folder, given, ranks, warned

GIB = 2**30


@pytest.fixture
def folder(memplan, tmp_path):
    return Folder(memplan, tmp_path)


def script(folder, directives, command):
    lines = "".join(f"#SBATCH {line}\n" for line in directives.split("; "))
    folder.write("job.sbatch", f"#!/bin/bash\n{lines}{command} train.py sft.yaml\n")
    return "job.sbatch"


@pytest.mark.parametrize(
    ("directives", "step", "gib"),
    [
        ("--mem=200G", "--mem-per-cpu=1G -c 2", 2),
        ("--mem=200G --gres=gpu:2", "--mem-per-gpu=10G", 20),
        ("--mem-per-gpu=50G --gres=gpu:4", "--gpus=1", 50),
        ("--mem-per-gpu=50G --gres=gpu:4", "--mem-per-cpu=3G", 3),
        ("--mem-per-cpu=1G --cpus-per-gpu=16 --gpus=1", "-c 4", 4),
        ("--mem=200G", "--mem=0", 200),
        ("--mem=16G", "--mem-per-cpu=8G -c 8", 16),
        ("--mem-per-cpu=2G --tres-per-task=cpu=6,gres/gpu=1", "", 12),
        ("--mem=8G; hetjob; --mem=200G", "", 8),
        ("--mem=8G; hetjob; --mem=200G", "--het-group=1", 200),
    ],
)
def test_the_steps_memory(folder, directives, step, gib):
    assert folder.estimate(script(folder, directives, f"srun {step} python"))["host"]["capacity"] == gib * GIB


@pytest.mark.parametrize(
    ("directives", "step", "cards"),
    [
        ("--gres=gpu:h100:4", "--gpus=1", 1),
        ("--gpus-per-node=h100:4", "--gpus-per-task=2", 2),
        ("--gpus=h100:4", "--gres=gpu:3", 3),
        ("--gres=gpu:h100:4", "--gres=tmpfs:10G", 4),
        ("--tres-per-task=gres/gpu:h100=2", "", 2),
        ("--tres-per-task=cpu:4,gres/gpu:h100:3", "", 3),
        ("--gpus-per-socket=h100:2 --sockets-per-node=2", "", 4),
        ("--gres=gpu:h100:2; hetjob; --gres=gpu:t4:8", "", 2),
        ("--gres=gpu:t4:8; hetjob; --gres=gpu:h100:2", "--het-group 1", 2),
    ],
)
def test_the_steps_cards(folder, directives, step, cards):
    result = folder.estimate(script(folder, directives, f"srun {step} torchrun --nproc_per_node gpu"))
    assert (result["gpu"]["name"], ranks(result)) == ("H100-80GB", cards)


def test_sbatchs_options_displace_the_scripts(folder):
    job = script(folder, "--mem=200G --gres=gpu:h100:4", "torchrun --nproc_per_node $SLURM_GPUS_ON_NODE")
    result = folder.estimate(f"-- sbatch --mem-per-gpu=5G --gpus=2 {job}")
    assert (result["host"]["capacity"], ranks(result), result["gpu"]["name"]) == (10 * GIB, 2, None)


@pytest.mark.parametrize(
    ("directives", "tasks", "cards"),
    [
        ("--gpus=4 --ntasks-per-gpu=1", 4, 4),
        ("-N2 --gres=gpu:2 --ntasks-per-gpu=1", 4, 2),
        ("--ntasks=4 --ntasks-per-gpu=2", 4, 2),
        ("--gpus=4 --gpus-per-task=1", 4, 4),
    ],
)
def test_tasks_and_cards_follow_from_each_other(folder, directives, tasks, cards):
    result = folder.estimate(script(folder, directives, "srun python") + " --gpu A40")
    assert (ranks(result), given(result)["visible_gpus"]) == (tasks, cards)
    assert bool(warned(result, "too-few-cards")) == ("gpu=2" in directives)


def test_only_its_own_option_sets_slurm_gpus_per_node(folder):
    launch = "torchrun --nproc_per_node $SLURM_GPUS_PER_NODE"
    assert ranks(folder.estimate(script(folder, "--gpus-per-node=4", launch))) == 4
    assert "'$SLURM_GPUS_PER_NODE' is unknown" in folder.refusal(script(folder, "--gres=gpu:4", launch))


def test_cards_of_several_types_give_no_verdict(folder):
    result = folder.estimate(script(folder, "--gres=gpu:h100:1,gpu:t4:1", "torchrun --nproc_per_node gpu"))
    assert (result["verdict"], ranks(result)) == ("unknown", 2) and "h100 or t4" in warned(result, "card-unknown")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("--het-group=0,1", "heterogeneous job is not modelled"),
        ("-n1 : -n1", "heterogeneous job is not modelled"),
        ("--het-group=2", "job.sbatch:5: --het-group: the job's parts are 0 to 1"),
        ("--gres=none", "leaves no card"),
    ],
)
def test_steps_that_get_no_answer(folder, step, message):
    assert message in folder.refusal(script(folder, "--gpus=1; hetjob; --gpus=2", f"srun {step} python"))


def test_what_a_job_asks_for_does_not_enlarge_its_node(folder):
    job = script(folder, "--gres=gpu:4 --mem=200G", "torchrun --nproc_per_node 4")
    small, large = (folder.estimate(f"{job} --node {node}") for node in ("g5.xlarge", "p4d.24xlarge"))
    assert (small["verdict"], small["host"]["capacity"]) == ("will_crash", 16 * GIB)
    assert large["host"]["capacity"] == 200 * GIB
    assert [bool(warned(each, "asks-more-than-node")) for each in (small, large)] == [True, False]
    assert folder.estimate(f"{job} --node g5.xlarge --host_memory 1TiB")["host"]["capacity"] == 1024 * GIB


def test_a_step_has_no_more_cards_than_its_job(folder):
    job = script(folder, "--gres=gpu:a100:1", "srun --gres=gpu:4 torchrun --nproc_per_node 4")
    assert folder.estimate(job)["verdict"] == "will_crash"


@pytest.mark.parametrize(
    ("directives", "start"),
    [
        ("--chdir=sub", ""),
        ("-D sub", "srun"),
        ("-N1", "srun --chdir=sub"),
        ("-N1", "env -C sub"),
        ("-N1", "uv run --directory=sub"),
        ("-N1", "apptainer exec --nv --pwd sub x.sif"),
    ],
)
def test_files_are_read_where_the_job_runs(folder, directives, start):
    folder.write("sub/sft.yaml", (folder.path / "sft.yaml").read_text() + "\ngradient_accumulation_steps: 7\n")
    result = folder.estimate(script(folder, directives, f"{start} python"))
    assert given(result)["gradient_accumulation_steps"] == 7


@pytest.mark.parametrize(("target", "warns"), [("/nowhere", True), ("$WORK", True), ("$SLURM_SUBMIT_DIR", False)])
def test_a_folder_that_is_not_here_is_reported(folder, target, warns):
    result = folder.estimate(script(folder, "-N1", f"cd {target}; python"))
    assert bool(warned(result, "folder-not-found")) == warns


EXPORT = "--export=ALL,PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:64"


@pytest.mark.parametrize(("directives", "start"), [(EXPORT, ""), ("-N1", f"srun {EXPORT}")])
def test_exported_variables_reach_the_job(folder, directives, start):
    result = folder.estimate(script(folder, directives, f"{start} python"))
    assert given(result)["pytorch_cuda_alloc_conf"] == "max_split_size_mb:64"


def test_a_wrapped_command_is_read(folder):
    result = folder.estimate("-- sbatch --mem=12G --wrap 'python train.py sft.yaml'")
    assert result["host"]["capacity"] == 12 * GIB


@pytest.mark.parametrize(
    ("directives", "start"),
    [
        ("--gres=shard:1", ""),
        ("--gres=mps:10", ""),
        ("--gres=gpu:1,gpumem:10g", ""),
        ("--gres=gpu:a100-mig:1", ""),
        ("-N1", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=8G"),
    ],
)
def test_a_part_of_a_card_is_not_taken_for_the_whole(folder, directives, start):
    job = script(folder, directives, f"{start} python") + " --gpu A100-80GB"
    assert [folder.estimate(job + more)["verdict"] for more in ("", " --gpu_memory 8GiB")] == ["tight", "fits"]
