"""Joins a backend, tools, faults and a scorer: a `Domain` and a seed give a `TaskInstance`, and a `World` runs it."""
