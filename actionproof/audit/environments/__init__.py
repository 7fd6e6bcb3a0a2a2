"""Audit an RL environment by experiment."""
