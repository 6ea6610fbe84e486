"""The traffic that scenes, tests and benchmarks send between hosts, and the ways to watch it."""
