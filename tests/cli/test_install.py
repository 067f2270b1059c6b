"""The installed library, as a C programmer outside the tree meets it."""

import os
import shutil
import subprocess
import sys

import pytest

POOL = ["g5.2xlarge", "g6e.xlarge", "a2-ultragpu-1g"]


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    for component in ["command", "library"]:
        run("cmake", "--install", build, "--prefix", folder, "--component", component)
    return folder


@pytest.fixture
def project(root, tmp_path):
    return shutil.copytree(root / "examples", tmp_path / "project")


def assert_places_the_queue(project, program):
    lines = run(program, *POOL, input=(project / "queue.jsonl").read_text() + "{\n").splitlines()
    assert [line.split()[2] for line in lines] == [*POOL, "no", "rejected:"]


def build_with_cmake(project, prefix):
    run("cmake", "-S", project, "-B", project / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", project / "build")
    return project / "build/pick_node"


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
def test_exports_exactly_the_pinned_symbols(prefix, root):
    library = next(prefix.rglob("libmemplan.so.1"))
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    pinned = (root / "tests/capi/symbols.txt").read_text().split()
    assert sorted(name.split("@")[0] for name in exported if not name.startswith("MEMPLAN_1")) == sorted(pinned)
    assert "[libmemplan.so.1]" in run("readelf", "--dynamic", library)


def test_installs_one_header_and_the_command(prefix):
    assert [path.name for path in prefix.rglob("*.h")] == ["memplan.h"]
    assert "A40" in run(prefix / "bin/memplan", "list", "gpus")


def test_find_package(prefix, project):
    assert_places_the_queue(project, build_with_cmake(project, prefix))


def test_find_package_static(prefix, project):
    lists = project / "CMakeLists.txt"
    text = lists.read_text().replace("LANGUAGES C", "LANGUAGES C CXX").replace("REQUIRED", "REQUIRED static")
    lists.write_text(text.replace("memplan::memplan", "memplan::static"))
    assert_places_the_queue(project, build_with_cmake(project, prefix))


def test_pkg_config(prefix, project):
    folder = next(prefix.rglob("memplan.pc")).parent
    flags = run(
        "pkg-config", "--cflags", "--libs", "memplan", env=os.environ | {"PKG_CONFIG_PATH": str(folder)}
    ).split()
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    run("cc", *strict, project / "pick_node.c", "-o", project / "pick_node", *flags, f"-Wl,-rpath,{folder.parent}")
    assert_places_the_queue(project, project / "pick_node")
