"""Exact answers within a stated bound: `prove` for a policy, and `solve` for a reward."""
