"""The model audit: a single-step RL environment whose policy, the auditor, diagnoses another model's outputs.

dataset.py       tasks by id: those in written/, those from generate.py, or those in the user's file
answers.py       the action schema
reward.py        the reward of an action
environment.py   the OpenEnv server
runner.py        evaluates one of auditors.py on the tasks, for `actionproof audit model`
baselines.py     checks that trivial policies get a low reward
"""
