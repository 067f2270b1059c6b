"""The libraries' versions, from lists of packages."""

import pytest

GIT = "git+https://example.org/huggingface/transformers.git"
CONDA = "name: a\ndependencies:\n  - pytorch::pytorch=2.1.1=py3.10\n  - pip:\n    - transformers==4.38.2\n"
PROJECT = (
    '[project]\ndependencies = [\n  "torch==2.1.1",  # old\n  "transformers[torch]==4.38.2",\n]\nb = ["torch==2.5"]\n'
)


def estimate(memplan, folder, name, text):
    (folder / "pins.txt").write_text("torch==2.1.1\ntransformers==4.38.2\n-r pins.txt\n")
    (folder / name).write_text(text)
    return memplan.estimate(name, "--model", "gpt2", cwd=folder)


def versions(result):
    return next(row["value"] for row in result["assumed"] if row["key"] == "versions")


def warnings(result):
    return [finding["message"] for finding in result["findings"] if finding["id"] == "version-not-pinned"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", f"{GIT}@v4.38.2\ntorch @ https://example.org/torch-2.1.1%2Bcu118-cp310-cp310-linux_x86_64.whl\n"),
        ("a.txt", f"-e {GIT}@v4.38.2#egg=transformers\nhttps://example.org/torch-2.1.1-cp310-none-any.whl\n"),
        ("a.txt", "-r pins.txt\nwandb\n"),
        ("a.txt", "torch\n-c pins.txt\ntransformers<5\n"),
        ("environment.yml", CONDA),
        ("pyproject.toml", PROJECT),
    ],
)
def test_pins_in_any_form(memplan, tmp_path, name, text):
    result = estimate(memplan, tmp_path, name, text)
    assert (versions(result)["torch"], versions(result)["transformers"], warnings(result)) == ("2.1.1", "4.38.2", [])


@pytest.mark.parametrize(
    ("allowed", "taken"),
    [(">=4.31,<4.37", "4.36.2"), (">=4.38, <4.41", "4.40.0"), ("<=4.40.1", "4.40.1"), ("<5", "4.57.3")],
)
def test_a_range_gives_its_newest_release(memplan, tmp_path, allowed, taken):
    result = estimate(memplan, tmp_path, "a.txt", f"transformers{allowed}\n")
    assert versions(result)["transformers"] == taken and taken in warnings(result)[0]


def test_a_branch_is_no_pin(memplan, tmp_path):
    assert "a.txt:1: transformers" in warnings(estimate(memplan, tmp_path, "a.txt", f"{GIT}@main\n"))[0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "-r missing.txt\n", "a.txt:1: there is no file"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "^2.1"\n', "pip freeze"),
    ],
)
def test_what_is_not_read_is_refused(memplan, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    assert message in memplan.refusal("estimate", name, cwd=tmp_path)
