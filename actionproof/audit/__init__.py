"""Audits of the rest of a training run: its environment, its judges, and the model's outputs."""
