"""Sweeps: play policies on many scenarios, store the episodes, and summarise them.

`run.evaluate` is the entry point. A `SweepPlan` yields jobs, an `EpisodeRunner` or a `WorkerPool` plays them,
`SweepResults` stores and counts the episodes, and `summary` and `gate` turn the counts into figures and a verdict.
"""
