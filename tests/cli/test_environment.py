"""The library reaches files, variables and other programs only through its Environment."""

import re

import pytest

# Of std::filesystem, only `path` and the type of a time are free of the file system.
DIRECT_ACCESS = re.compile(
    r"\b(filesystem|fs)::(?!path\b|file_time_type\b)\w+"
    r"|using namespace std::filesystem"
    r"|\b(secure_)?getenv\b|\benviron\b|\b[io]?fstream\b|\bfilebuf\b|\bLoad(All)?(From)?File\b"
    r"|(?<![\w.>])(std::)?(fopen|freopen|popen|system|posix_spawnp?|sysconf)\("
    r"|#include <(unistd|fcntl|dirent|spawn|glob|pwd|dlfcn|sys/\w+)\.h>"
)
# These would stand in for the context's own.
DEFAULT_ENVIRONMENT = re.compile(
    r"\b(Request|Environment|Catalog)( \w*[a-z0-9](;|\{\}| = \{\};)|\{\}|\(\)(?! = default))"
)


def is_of_environment(name):
    return name == "input/environment.cpp" or name.startswith("input/system/")


def matches(root, pattern):
    sources = root / "libmemplan/src"
    return {
        f"{path.relative_to(sources)}: {found[0]}"
        for path in sources.rglob("*")
        if path.suffix in (".h", ".cpp") and not is_of_environment(path.relative_to(sources).as_posix())
        for found in pattern.finditer(re.sub(r'"(\\.|[^"\\\n])*"|//.*', "", path.read_text()))
    }


def test_only_the_environment_reaches_outside(root):
    assert matches(root, DIRECT_ACCESS) == set()


def test_the_library_makes_no_environment_of_its_own(root):
    # Members, which are given their values where their owners are made.
    members = {
        "capi/boundary.h: Environment environment;",
        "capi/boundary.h: Catalog catalog;",
        "capi/boundary.h: Request request;",
        "input/launch/command.h: Environment files;",
    }
    assert matches(root, DEFAULT_ENVIRONMENT) <= members


@pytest.mark.parametrize(
    "code", ["std::getenv(name)", "std::ifstream file(path)", "fs::exists(path)", "std::fopen(a, b)", "popen(a, b)"]
)
def test_direct_access_is_recognised(code):
    assert DIRECT_ACCESS.search(code)
