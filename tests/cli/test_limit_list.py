"""Every limit has its row in the list from which docs/settings.md is generated."""

import re


def test_every_limit_is_listed_under_its_own_name(root):
    declared = re.findall(r"constexpr \S+ (\w+) =", (root / "libmemplan/src/base/limits.h").read_text())
    listed = re.findall(r'\{"(\w+)",\s+limits::\1,', (root / "libmemplan/src/report/limit_list.cpp").read_text())
    assert "json_bytes" in declared
    assert sorted(listed) == sorted(declared)
