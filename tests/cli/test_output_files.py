"""A file that memplan writes is replaced whole or not at all."""

import json
import os
import resource
import signal
import stat
import subprocess

import pytest
from jobs import TINY


@pytest.fixture
def estimate(memplan, tmp_path):
    (tmp_path / "job.json").write_text(json.dumps(TINY))

    def run(*words, room=resource.RLIM_INFINITY, stdout=subprocess.PIPE):
        def fill_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        command = [memplan.path, "estimate", "job.json", *words]
        return subprocess.run(command, cwd=tmp_path, stdout=stdout, stderr=subprocess.PIPE, preexec_fn=fill_disk)

    return run


@pytest.mark.parametrize("option", ["--html", "--snapshot"])
def test_a_full_disk_keeps_the_earlier_file(estimate, tmp_path, option):
    assert estimate(option, "out", room=1000).returncode == 2
    assert os.listdir(tmp_path) == ["job.json"]
    assert estimate(option, "out").returncode == 0
    earlier = (tmp_path / "out").read_bytes()
    failed = estimate(option, "out", "--max_length", "32", room=1000)
    assert (failed.returncode, failed.stdout) == (2, b"")
    assert b"cannot write out" in failed.stderr
    assert (tmp_path / "out").read_bytes() == earlier
    assert sorted(os.listdir(tmp_path)) == ["job.json", "out"]


def test_links_and_permissions_stay(estimate, tmp_path):
    page, link = tmp_path / "pages/page.html", tmp_path / "link"
    page.parent.mkdir()
    link.symlink_to("pages/page.html")
    estimate("--html", "link")
    assert page.stat().st_mode == (tmp_path / "job.json").stat().st_mode
    earlier = page.read_bytes()
    page.chmod(0o604)
    estimate("--html", "link", "--max_length", "32")
    assert link.is_symlink()
    assert page.read_bytes() != earlier
    assert stat.S_IMODE(page.stat().st_mode) == 0o604


@pytest.mark.skipif(os.getuid() == 0, reason="root may write anywhere")
def test_only_the_file_need_be_writable(estimate, tmp_path):
    page = tmp_path / "pages/page.html"
    page.parent.mkdir()
    page.write_text("<title>memplan: earlier")
    page.parent.chmod(0o555)
    assert estimate("--html", page, room=1000).returncode == 2
    assert page.read_text() == "<title>memplan: earlier"
    assert estimate("--html", page).returncode == estimate("--html", "fresh.html").returncode == 0
    assert page.read_text() == (tmp_path / "fresh.html").read_text()
    page.parent.chmod(0o755)
    page.chmod(0o444)
    assert estimate("--html", page).returncode == 2


def test_standard_output_is_written_in_place(estimate, tmp_path):
    piped = estimate("--html", "/dev/stdout").stdout
    assert b"</html>" in piped
    with open(tmp_path / "log", "ab") as log:
        estimate("--html", "/dev/stdout", stdout=log)
    assert (tmp_path / "log").read_bytes() == piped
