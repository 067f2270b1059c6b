"""Parts of a result, by name."""


def findings(result):
    assert "error" not in result, result["error"]
    return {finding["id"]: finding for finding in result["findings"]}


def phase(result, name):
    return next(row for row in result["phases"] if row["phase"] == name)
