"""Benchmarks. Run one as `python -m tests.benchmarks.<name>`; it prints Markdown tables."""
