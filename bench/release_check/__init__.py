"""Checks memplan against a set of releases, without a GPU; see docs/contributing/releases.md."""
