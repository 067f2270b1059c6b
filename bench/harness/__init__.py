"""Runs real fine-tuning jobs on a GPU and records their memory; see docs/measuring.md."""
