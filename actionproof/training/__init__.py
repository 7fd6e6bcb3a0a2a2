"""Train a LoRA adapter to imitate the optimal policy of a reward."""

DEFAULT_UPDATE_COUNT = 1100
