"""Train a model with TRL's GRPO on the state reward: python examples/trl_grpo.py Qwen/Qwen3-0.6B"""

import os
import sys

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # or TRL reports each run to Hugging Face

from trl import GRPOConfig, GRPOTrainer

from actionproof.connect.trl import ack_reward, dataset, environment_factory, state_reward


def build_trainer(model, domains=("shop", "bank"), episodes=10_000, **settings):
    defaults = {
        "output_dir": "runs/grpo",
        "reward_weights": [1.0, 0.0],  # the acknowledgement reward is only logged
        "max_completion_length": 2048,  # for the whole episode, replies included
        "chat_template_kwargs": {"enable_thinking": False},
    }
    return GRPOTrainer(
        model,
        train_dataset=dataset(domains, episodes=episodes),
        environment_factory=environment_factory(domains),
        reward_funcs=[state_reward, ack_reward],
        args=GRPOConfig(**defaults | settings),
    )


if __name__ == "__main__":
    build_trainer(sys.argv[1]).train()
