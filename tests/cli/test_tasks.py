"""The files of Kubernetes and SkyPilot."""

import json
import shlex

import pytest
import yaml
from launching import Folder, given, ranks, sizes, warned

GIB = 2**30


@pytest.fixture
def folder(memplan, tmp_path):
    return Folder(memplan, tmp_path)


TRAIN = ["python", "train.py", "sft.yaml"]


def pod(spec=None, limits=None, **container):
    limits = limits or {"nvidia.com/gpu": 1}
    return {"containers": [{"name": "pytorch", "command": TRAIN, "resources": {"limits": limits}} | container]} | (
        spec or {}
    )


def job(*spec, **keys):
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod(*spec, **keys)}}}


def pytorch_job(master, worker, **spec):
    replicas = {"Master": {"template": {"spec": master}}, "Worker": {"replicas": 2, "template": {"spec": worker}}}
    return {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "spec": {"pytorchReplicaSpecs": replicas} | spec}


def written(folder, *documents):
    return folder.write("task.yaml", yaml.safe_dump_all(documents, sort_keys=False)).name


def test_a_job_equals_its_command(memplan):
    command = (
        "trl sft --model_name_or_path Qwen/Qwen3-8B --use_peft --dtype bfloat16 --max_length 4096 --output_dir /out"
    )
    result = memplan.estimate("tests/data/faults/kubernetes-job.yaml", "--gpu", "H200")
    assert sizes(result) == sizes(memplan.estimate("--gpu", "H200", "--host_memory", "32GiB", "--", *command.split()))
    assert result["verdict"] == "fits"


def test_a_skypilot_task_equals_its_command(memplan):
    words = (
        "--gpu A100-80GB --host_memory 256GiB -- torchrun --nproc_per_node 8 -m trl.scripts.sft --model_name_or_path "
        "Qwen/Qwen3-32B --max_length 8192 --per_device_train_batch_size 4 --output_dir out"
    )
    result = memplan.estimate("tests/data/faults/skypilot.yaml")
    assert sizes(result) == sizes(memplan.estimate(*words.split()))
    assert result["gpu"]["peak_allocated"] > result["gpu"]["capacity"]


@pytest.mark.parametrize(
    "container",
    [
        {"args": ["--max_length", "$(B)"]},
        {"command": ["/bin/sh", "-c"], "args": ["cd .\npython train.py sft.yaml --max_length $B --run_name $(date)\n"]},
        {"command": ["bash", "-lc", "python train.py sft.yaml --max_length $$((A * 10))"]},
    ],
)
def test_a_containers_variables(folder, container):
    env = [
        {"name": "A", "value": "4"},
        {"name": "B", "value": "$(A)0"},
        {"name": "PYTORCH_ALLOC_CONF", "value": "expandable_segments:True"},
    ]
    result = given(folder.estimate(written(folder, job(env=env, **container))))
    assert (result["max_length"], result["pytorch_cuda_alloc_conf"]) == (40, "expandable_segments:True")


def test_a_container_inherits_nothing_from_memplan(folder):
    task = written(folder, job(command=["sh", "-c", "python train.py sft.yaml --max_length ${N:-32}"]))
    assert given(folder.estimate(task, env={"N": 8}))["max_length"] == 32


def test_values_from_elsewhere_are_unknown_unless_the_file_has_them(folder):
    reference = {"name": "N", "valueFrom": {"configMapKeyRef": {"name": "sizes", "key": "N"}}}
    sizes_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "sizes"}, "data": {"N": "48"}}
    one = job(env=[reference], args=["--max_length=$(N)"])
    assert "'$N' is unknown" in folder.refusal(written(folder, one))
    assert folder.estimate("task.yaml --gpu A40 --max_length 8")["verdict"] == "fits"
    assert given(folder.estimate(written(folder, sizes_map, one)))["max_length"] == 48
    every = job(
        envFrom=[{"configMapRef": {"name": "sizes"}}], command=["sh", "-c", "python t.py sft.yaml --max_length ${N:-8}"]
    )
    assert folder.estimate(written(folder, every) + " --gpu A40")["verdict"] == "tight"
    result = folder.estimate(written(folder, every, sizes_map) + " --gpu A40")
    assert (result["verdict"], given(result)["max_length"]) == ("fits", 48)


def affinity(*terms):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]} for key, values in terms]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


PRODUCT = "nvidia.com/gpu.product"


@pytest.mark.parametrize(
    ("spec", "limits", "card", "verdict"),
    [
        ({"nodeSelector": {PRODUCT: "NVIDIA-H100-80GB-HBM3"}}, None, "H100-80GB", "fits"),
        ({"nodeSelector": {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"}}, None, "A100-40GB", "fits"),
        ({"nodeSelector": {"node.kubernetes.io/instance-type": "g6e.2xlarge"}}, None, "L40S", "fits"),
        ({"nodeSelector": {"node.kubernetes.io/instance-type": "big", PRODUCT: "NVIDIA-L4"}}, None, "L4", "fits"),
        ({"nodeSelector": {PRODUCT: "A100-SXM4-40GB-MIG-2g.10gb"}}, None, "A100-40GB MIG 2g.10gb", "fits"),
        (
            {"nodeSelector": {PRODUCT: "NVIDIA-H100-80GB-HBM3"}},
            {"nvidia.com/mig-1g.10gb": 1},
            "H100-80GB MIG 1g.10gb",
            "fits",
        ),
        ({}, {"nvidia.com/mig-1g.10gb": 1}, "A100-80GB MIG 1g.10gb", "fits"),
        ({"nodeSelector": {PRODUCT: "NVIDIA-L4"}}, {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 3000}, "L4", "tight"),
        (affinity((PRODUCT, ["NVIDIA-A40"])), None, "A40", "fits"),
        (affinity((PRODUCT, ["NVIDIA-A40", "Tesla-T4"])), None, None, "unknown"),
        (affinity((PRODUCT, ["NVIDIA-A40"]), ("zone", ["a"])), None, None, "unknown"),
    ],
)
def test_a_pods_card(folder, spec, limits, card, verdict):
    result = folder.estimate(written(folder, job(spec, limits)))
    assert (result["gpu"]["name"], result["verdict"]) == (card, verdict)


@pytest.mark.parametrize(
    ("limit", "size"), [("32Gi", 32 * GIB), ("32G", 32e9), ("1.5Ti", 1536 * GIB), ("8e9", 8e9), (2**33, 2**33)]
)
def test_a_pods_memory(folder, limit, size):
    assert (
        folder.estimate(written(folder, job(limits={"nvidia.com/gpu": "1", "memory": limit})))["host"]["capacity"]
        == size
    )


@pytest.mark.parametrize(
    ("volume", "verdict"),
    [(None, "tight"), ({"sizeLimit": "100Mi"}, "tight"), ({"sizeLimit": "1Gi"}, "fits"), ({}, "fits")],
)
def test_ranks_need_more_shared_memory_than_a_container_has(folder, volume, verdict):
    spec = {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"} | (volume or {})}]}
    mounts = [] if volume is None else [{"name": "shm", "mountPath": "/dev/shm"}]
    task = job(
        spec, {"nvidia.com/gpu": 2}, command=["torchrun", "--nproc_per_node=gpu", *TRAIN[1:]], volumeMounts=mounts
    )
    result = folder.estimate(written(folder, task) + " --gpu A40")
    assert (result["verdict"], bool(warned(result, "shared-memory-small"))) == (verdict, verdict == "tight")


def replica(*options, **limits):
    return pod({"hostIPC": True}, {"nvidia.com/gpu": 4} | limits, command=["torchrun", *options, *TRAIN[1:]])


def test_a_pytorch_job_sets_torchruns_variables(folder):
    task = written(folder, pytorch_job(replica(memory="64Gi"), replica(memory="48Gi")))
    flags = "sft.yaml --gpu A40 --num_machines 3 --num_processes 12 --host_memory 48GiB"
    result = folder.estimate(f"{task} --gpu A40")
    assert (result["verdict"], sizes(result)) == ("fits", sizes(folder.estimate(flags)))
    assert ranks(folder.estimate(written(folder, pytorch_job(replica(), replica(), nprocPerNode="2")))) == 6
    assert (
        ranks(folder.estimate(written(folder, pytorch_job(replica(), replica(), elasticPolicy={"minReplicas": 2}))))
        == 8
    )


@pytest.mark.parametrize(
    ("worker", "verdict"),
    [
        (replica("--node_rank=$(RANK)"), "fits"),
        (replica("--nproc_per_node=2"), "tight"),
        (replica(**{"nvidia.com/gpu": 2}), "tight"),
    ],
)
def test_workers_unlike_the_master_never_fit(folder, worker, verdict):
    assert (
        folder.estimate(written(folder, pytorch_job(replica("--node_rank=0"), worker)) + " --gpu A40")["verdict"]
        == verdict
    )


def test_what_only_the_image_has_never_fits(folder):
    assert folder.estimate(written(folder, job()) + " --gpu A40", vouch=False)["verdict"] == "tight"
    task = written(folder, job(command=None, args=["trl", "sft", "--config", "sft.yaml"]))
    assert "entrypoint" in folder.estimate(f"{task} --gpu A40", vouch=False)["summary"]


def test_other_wrappings_of_a_pod(folder):
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "spec": {"jobTemplate": job()}}
    sidecar = {"apiVersion": "v1", "kind": "Pod", "spec": pod()}
    sidecar["spec"]["containers"].insert(0, {"name": "proxy"})
    folder.write("list.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": [cron]}))
    expected = sizes(folder.estimate("sft.yaml"))
    assert sizes(folder.estimate("list.json")) == sizes(folder.estimate(written(folder, sidecar))) == expected


def sky(run=None, **keys):
    return {"resources": {"accelerators": "A40"}, "run": run or shlex.join(TRAIN)} | keys


EACH_CARD = "torchrun --nnodes $SKYPILOT_NUM_NODES --nproc_per_node $SKYPILOT_NUM_GPUS_PER_NODE train.py sft.yaml"


@pytest.mark.parametrize(
    ("resources", "card", "cards", "gib"),
    [
        ({"accelerators": "H100:4", "memory": "64+"}, "H100-80GB", 4, 64),
        ({"accelerators": {"L40S": 2}, "memory": "2048MB"}, "L40S", 2, 2),
        ({"instance_type": "g5.12xlarge"}, "A10G", 4, 192),
        ({"accelerators": "L4:2", "any_of": [{"memory": 32}, {"memory": 16}]}, "L4", 2, 16),
        ({"accelerators": ["A100:2", "H100:2"], "memory": 8}, None, 2, 8),
        ({"accelerators": {"A100:2": None, "H100:2": None}, "memory": 8}, None, 2, 8),
        ({"accelerators": "80GB+:2", "memory": 8}, None, 2, 8),
    ],
)
def test_skypilots_resources(folder, resources, card, cards, gib):
    result = folder.estimate(written(folder, sky(EACH_CARD, resources=resources, num_nodes=2)))
    assert (result["gpu"]["name"], ranks(result), result["host"]["capacity"]) == (card, 2 * cards, gib * GIB)
    assert bool(warned(result, "card-unknown")) == (card is None)


def test_skypilots_setup_gives_the_releases_and_no_variables(folder):
    folder.write("project/long.yaml", "output_dir: out\nmax_length: 96\n")
    task = sky(
        "python train.py ${RECIPE:-long.yaml}",
        workdir="project",
        setup="export RECIPE=sft.yaml\npip install torch==2.6.0",
    )
    result = given(folder.estimate(written(folder, task)))
    assert (result["max_length"], result["versions.torch"]) == (96, "2.6.0")


def test_skypilots_lines_are_the_files(folder):
    folder.write("task.yaml", "envs:\n  N:\nrun: |\n  echo\n  python train.py sft.yaml \\\n    --max_length $N\n")
    assert "task.yaml:6: '$N' is unknown" in folder.refusal("task.yaml")


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([job() | {"kind": "RayJob"}], "task.yaml:2: kind: 'RayJob' is not read"),
        ([job(), job()], "a second job"),
        ([job(command=None)], "command: is missing, and the image's entrypoint"),
        ([job(command=None, args=["--bf16"])], "entrypoint is unknown"),
        ([job(command="python train.py")], "command: expected a list"),
        ([job(command=["sleep", "infinity"])], "command: starts no job"),
        ([job(command=["bash", "/app/run.sh"])], "there is no file '/app/run.sh'"),
        ([job(args=["--config", "/app/sft.yaml"])], "there is no file '/app/sft.yaml'"),
        ([job(args=["--config", "task.yaml"])], "cannot be named by the command"),
        ([job(limits={"memory": "8Gi"})], "give the number of its cards with --visible_gpus"),
        ([job(limits={"nvidia.com/gpu": 1, "memory": "8GB"})], "memory: expected a size"),
        ([job(env=[{"name": "A", "value": "$(A)$(A)x"}] * 40)], "limit"),
        ([sky(resources={"accelerators": ["A100:8", "H100:4"]})], "--visible_gpus"),
        ([sky(resources={"accelerators": "L4:0.5"})], "--gpu_memory"),
        ([sky(resources={"accelerators": "tpu-v4-8"})], "TPU is not modelled"),
        ([sky(resources={"accelerators": "L4", "memory": "much"})], "task.yaml:3: memory: expected a size"),
        ([sky(max_length=8192)], "max_length: is no key of this file"),
        ([job() | {"dtype": "float32"}], "dtype: is no key of this file"),
        ([sky("make train")], "run: starts no job"),
        ([{"resources": {"accelerators": "L4"}}], "run: is missing"),
    ],
)
def test_what_cannot_be_read_gets_a_clear_message(folder, documents, message):
    assert message in folder.refusal(written(folder, *documents))


def test_what_a_pod_asks_for_does_not_enlarge_its_node(folder):
    result = folder.estimate(written(folder, job(limits={"nvidia.com/gpu": 1, "memory": "64Gi"})) + " --node g5.xlarge")
    assert result["host"]["capacity"] == 16 * GIB


def test_a_mounted_config_or_a_part_of_a_card_is_unknown(folder):
    def verdict(*documents):
        return folder.estimate(written(folder, *documents) + " --gpu A100-80GB")["verdict"]

    def config_map(name):
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "files"}, "data": {name: "max_length: 9"}}

    mounting = job({"volumes": [{"name": "files", "configMap": {"name": "files"}}]})
    assert [verdict(config_map(name), mounting) for name in ("other.yaml", "sft.yaml")] == ["fits", "tight"]
    task = {"resources": {"accelerators": "A100:1"}, "run": " ".join(TRAIN)}
    mounts = ({"file_mounts": {"~/sky_workdir/sft.yaml": source}} for source in ("./sft.yaml", "./big.yaml"))
    assert [verdict(task | mount) for mount in mounts] == ["fits", "tight"]
    layouts = ({"nodeSelector": {"nvidia.com/mig.config": name}} for name in ("all-disabled", "all-1g.10gb"))
    assert [verdict(job(layout)) for layout in layouts] == ["fits", "tight"]
    fraction = job()
    fraction["spec"]["template"]["metadata"] = {"annotations": {"gpu-fraction": "0.1"}}
    assert verdict(fraction) == "tight"
