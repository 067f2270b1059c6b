"""MIG slices: by name, from a scheduler, and on the machine at hand."""

import json

import pytest
from jobs import TINY
from launching import Folder, warned, with_smi

GIB = 2**30


@pytest.fixture
def folder(memplan, tmp_path):
    return Folder(memplan, tmp_path)


def card_of(result):
    return result["gpu"]["name"], round(result["gpu"]["capacity"] / GIB, 2)


def test_slices_by_any_usual_spelling(memplan):
    spellings = {
        "A100-80GB MIG 3g.40gb": ("A100-80GB MIG 3g.40gb", 39.25),
        "NVIDIA A100-SXM4-80GB MIG 3g.40gb": ("A100-80GB MIG 3g.40gb", 39.25),
        "a100_3g.40gb": ("A100-80GB MIG 3g.40gb", 39.25),
        "nvidia_a100_80gb_pcie_2g.20gb": ("A100-80GB MIG 2g.20gb", 19.5),
        "A100-SXM4-40GB-MIG-1g.5gb": ("A100-40GB MIG 1g.5gb", 4.75),
        "A100-40GB MIG 1g.10gb": ("A100-40GB MIG 1g.10gb", 9.62),
        "a100_1g.10gb": ("A100-80GB MIG 1g.10gb", 9.5),
        "nvidia.com/mig-1g.10gb": ("A100-80GB MIG 1g.10gb", 9.5),
        "NVIDIA H100 80GB HBM3 MIG 1g.10gb+me": ("H100-80GB MIG 1g.10gb", 9.62),
        "h100 1c.3g.47gb": ("H100-NVL MIG 3g.47gb", 46.12),
        "NVIDIA H200 MIG 1g.18gb": ("H200 MIG 1g.18gb", 16),
        "b200-1G.23GB": ("B200 MIG 1g.23gb", 20.5),
        "a30_2g.12gb": ("A30 MIG 2g.12gb", 11.69),
    }
    assert [card_of(result) for result in memplan.batch(TINY | {"gpu": name} for name in spellings)] == list(
        spellings.values()
    )


def test_every_listed_slice_is_found_and_within_its_card(memplan):
    cards = json.loads(memplan.output("list", "gpus", "--json"))["gpus"]
    slices = [(card, each) for card in cards for each in card["mig"]]
    results = memplan.batch(TINY | {"gpu": each["name"]} for _, each in slices)
    assert len(slices) > 50
    for (card, each), result in zip(slices, results, strict=True):
        assert (result["gpu"]["name"], result["gpu"]["capacity"]) == (each["name"], each["memory"])
        assert each["memory"] <= min(card["memory"], int(each["name"].split(".")[-1][:-2]) * GIB)
        assert each["multiprocessors"] <= card["multiprocessors"]


def test_a_slice_that_the_card_lacks_is_an_error(folder):
    assert "which has 1g.5gb, 1g.10gb" in folder.refusal("--gpu 'A100-40GB MIG 3g.40gb'")
    assert "unknown gpu 'Z9'" in folder.refusal("--gpu 'Z9 MIG 3g.40gb'")
    assert "such as '3g.40gb'" in folder.refusal("--gpu A100 --mig_slice half")


def test_slices_in_a_profile_of_ones_own(folder):
    card = {
        "format": 1,
        "kind": "gpu",
        "name": "Lab",
        "memory_gib": 10,
        "compute_capability": "8.0",
        "multiprocessors": 9,
    }
    folder.write("site/lab.json", json.dumps(card | {"mig": {"1g.3gb": {"memory_gib": 2.5, "multiprocessors": 2}}}))
    assert card_of(folder.estimate("sft.yaml --profiles site --gpu lab_1g.3gb")) == ("Lab MIG 1g.3gb", 2.5)
    folder.write("site/lab.json", json.dumps(card | {"mig": {"third": {}}}))
    assert "mig.third" in folder.refusal("--profiles site")


@pytest.mark.parametrize(
    ("flags", "kind", "card", "verdict"),
    [
        ("", "a100_3g.40gb", ("A100-80GB MIG 3g.40gb", 39.25), "fits"),
        ("--gpu A100", "3g.40gb", ("A100-80GB MIG 3g.40gb", 39.25), "fits"),
        ("--gpu H100", "a100_1g.10gb", ("H100-80GB MIG 1g.10gb", 9.62), "fits"),
        ("--node p5.48xlarge", "1g.10gb", ("H100-80GB MIG 1g.10gb", 9.62), "fits"),
        ("", "big_1g.5gb", ("A100-40GB MIG 1g.5gb", 4.75), "fits"),
        ("--gpu B300", "1g.34gb", ("B300", 34), "tight"),
        ("--gpu B300 --gpu_memory 30GiB", "1g.34gb", ("B300", 30), "fits"),
    ],
)
def test_slurms_slice_holds_whoever_names_the_card(folder, flags, kind, card, verdict):
    result = folder.estimate(f"{flags} -- srun --gres gpu:{kind}:1 python train.py sft.yaml")
    assert (card_of(result), result["verdict"]) == (card, verdict)


def test_a_slice_known_only_by_its_id_never_fits(folder):
    launch = "-- CUDA_VISIBLE_DEVICES=MIG-1 python t.py sft.yaml"
    assert folder.estimate(f"--gpu A100-80GB {launch}")["verdict"] == "tight"
    assert folder.estimate(f"--gpu A100-80GB --mig_slice 1g.10gb {launch}")["verdict"] == "fits"


def test_ranks_on_several_slices_never_fit(folder):
    result = folder.estimate("sft.yaml --gpu a100_3g.40gb --num_processes 2")
    assert result["verdict"] == "tight" and "NCCL" in warned(result, "mig-several-slices")


def partitioned(
    folder,
    *,
    card="NVIDIA A100-SXM4-80GB",
    total="81920",
    mode="echo Enabled; echo Disabled",
    slices=("3g.40gb", "1g.10gb"),
):
    """Card 0 is cut into slices, and card 1 is whole."""
    listed = "".join(f"echo '  MIG {name}     Device  {i}: (UUID: MIG-{i}abc)'; " for i, name in enumerate(slices))
    return with_smi(
        folder,
        f"""case $1 in
        -L) echo 'GPU 0: {card} (UUID: GPU-a)'; {listed} echo 'GPU 1: {card} (UUID: GPU-b)' ;;
        *mig.mode.current) {mode} ;;
        *total) echo '{card}, {total}'; echo '{card}, 81920' ;;
        *) exit 2 ;; esac""",
    )


@pytest.mark.parametrize("machine", [{}, {"total": "[Insufficient Permissions]"}, {"mode": "exit 2"}])
@pytest.mark.parametrize(
    ("visible", "card", "verdict"),
    [
        (None, "A100-80GB MIG 1g.10gb", "tight"),
        ("0", "A100-80GB MIG 1g.10gb", "fits"),
        ("MIG-0abc", "A100-80GB MIG 3g.40gb", "fits"),
        ("1", "A100-80GB", "tight"),
    ],
)
def test_auto_never_takes_a_partitioned_card_for_a_whole_one(folder, machine, visible, card, verdict):
    env = partitioned(folder, **machine) | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    result = folder.estimate("sft.yaml --gpu auto", env=env)
    assert (result["gpu"]["name"], result["verdict"]) == (card, verdict)


def test_auto_says_what_it_cannot_tell_of_slices(folder):
    first = {"CUDA_VISIBLE_DEVICES": 0}
    assert "in MIG mode" in folder.refusal("--gpu auto", env=partitioned(folder, slices=()) | first)
    assert "no MIG slice 'MIG-9'" in folder.refusal(
        "--gpu auto", env=partitioned(folder) | {"CUDA_VISIBLE_DEVICES": "MIG-9"}
    )
    result = folder.estimate("sft.yaml --gpu auto", env=partitioned(folder, card="NVIDIA Z9") | first)
    assert (card_of(result), result["verdict"]) == (("NVIDIA Z9 MIG 1g.10gb", 10), "tight")
