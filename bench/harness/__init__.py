"""Runs real fine-tuning jobs on a GPU and records their memory; see docs/contributing/measuring.md."""
