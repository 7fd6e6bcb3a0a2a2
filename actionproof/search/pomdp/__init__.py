"""One task as a partially observable Markov decision process (POMDP), and its exact solver.

actions.py              what the agent may do, given a summary of its history
stray_writes.py         damaging writes, for rewards that might pay for them
answer_sources.py       the replies that must be observed before a task's answer can be given
fault_distribution.py   the source of randomness: which faults apply to the next call
task_pomdp.py           hidden states, transitions and observations (the replies)
terminal_rewards.py     what each way of ending an episode earns in a state
solver.py               branch and bound over beliefs
"""
