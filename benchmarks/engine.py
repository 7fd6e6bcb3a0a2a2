"""Compare the inference engine with batched `generate`.

Both use the same model, adapters, threads, precision, grammar and episodes.

Run: python benchmarks/engine.py [--episodes 48] [--dtype bfloat16]
"""

import argparse
import time
from collections import defaultdict
from typing import NamedTuple

import torch
from peft import PeftModel
from transformers import LogitsProcessorList, StoppingCriteriaList

import actionproof as ap
from actionproof.domains import TRAINING_DOMAINS
from actionproof.episodes.loop import play_rollouts
from actionproof.episodes.policy import Rollout
from actionproof.faults.mix import DEFAULT_CONDITIONS
from actionproof.loading import get_data_path
from actionproof.models.engine import (
    MAX_CALL_TOKENS,
    Completion,
    InferenceEngine,
    load_base_model,
    select_allowed_token,
)
from actionproof.models.loading import load_model, select_device, select_dtype
from actionproof.policies import BASE_MODEL, SHIPPED_ADAPTERS
from actionproof.policies.local import ADAPTER_LOAD_OPTIONS, LocalPolicy
from actionproof.records import EpisodeSource


class BenchmarkRun(NamedTuple):
    calls_by_episode: list[list[ap.Call]]
    seconds: float


class GenerateBaseline(InferenceEngine):
    """Standard constrained decoding: one `generate` call per turn and adapter, over the unfinished episodes."""

    def complete_prompts(self, prompts):
        prompts_by_adapter = defaultdict(list)
        for prompt in prompts:
            prompts_by_adapter[prompt.adapter].append(prompt)
        completions = {}
        for adapter, adapter_prompts in prompts_by_adapter.items():
            self.model.set_adapter(adapter)
            completions.update(zip(adapter_prompts, self._generate_completions(adapter_prompts), strict=True))
        return [completions[prompt] for prompt in prompts]

    def _generate_completions(self, prompts):
        inputs = {"input_ids": [self.encode_segments(prompt.segments) for prompt in prompts]}
        batch = self.tokenizer.pad(inputs, padding_side="left", return_tensors="pt").to(self.model.device)
        matchers = [self.get_matcher(prompt.grammar).deep_copy() for prompt in prompts]
        generated_tokens = [[] for _ in prompts]

        def force_allowed_tokens(input_ids, scores):
            forced_scores = torch.full_like(scores, -torch.inf)
            for row, matcher in enumerate(matchers):
                if not matcher.is_accepting():
                    token = select_allowed_token(matcher, scores[row].cpu().numpy())
                    matcher.consume_token(token)
                    generated_tokens[row].append(token)
                forced_scores[row, generated_tokens[row][-1]] = 0
            return forced_scores

        def find_finished_rows(input_ids, scores, **_):
            return torch.tensor([matcher.is_accepting() for matcher in matchers], device=input_ids.device)

        self.model.generate(
            **batch,
            do_sample=False,
            max_new_tokens=MAX_CALL_TOKENS,
            logits_processor=LogitsProcessorList([force_allowed_tokens]),
            stopping_criteria=StoppingCriteriaList([find_finished_rows]),
        )
        return [
            Completion(self.tokenizer.decode(tokens), input_tokens=0, output_tokens=len(tokens))
            for tokens in generated_tokens
        ]


def build_engine(engine_class, model, tokenizer):
    """Load both shipped adapters into `model`, under their policy names, and return an `engine_class` for it."""
    assets = get_data_path("assets")
    first_adapter, second_adapter = SHIPPED_ADAPTERS
    model = PeftModel.from_pretrained(model, assets / first_adapter, first_adapter, **ADAPTER_LOAD_OPTIONS)
    model.load_adapter(assets / second_adapter, second_adapter, **ADAPTER_LOAD_OPTIONS)
    return engine_class(model.to(select_device()).eval(), tokenizer)


def play_scenarios(engine, scenario_count, first_seed=3000):
    """Play both adapters on `scenario_count` scenarios, each with a different task, and return a `BenchmarkRun`."""
    policies = [LocalPolicy(name, engine, name, EpisodeSource()) for name in SHIPPED_ADAPTERS]
    rollouts = []
    for index in range(scenario_count):
        seed_offset, domain_index = divmod(index, len(TRAINING_DOMAINS))
        domain = ap.load_domain(TRAINING_DOMAINS[domain_index])
        condition = DEFAULT_CONDITIONS[(index + 1) % len(DEFAULT_CONDITIONS)]  # the first scenario gets `phantom`
        rollouts += [Rollout(policy, domain.open(first_seed + seed_offset, condition)) for policy in policies]
    start_time = time.perf_counter()
    list(play_rollouts(rollouts, LocalPolicy.batch_size))
    seconds = time.perf_counter() - start_time
    return BenchmarkRun([[step.call for step in rollout.world.steps] for rollout in rollouts], seconds)


def report_latency(engine):
    durations = []
    for seed in range(2990, 2995):
        engine.clear_kv_cache()
        durations.append(play_scenarios(engine, 1, seed).seconds)
    print(f"one comparison under phantom: {min(durations):.1f} to {max(durations):.1f} s")


def report_throughput(engine, baseline, scenario_count):
    engine.clear_kv_cache()
    engine_run = play_scenarios(engine, scenario_count)
    baseline_run = play_scenarios(baseline, scenario_count)
    episode_count = len(engine_run.calls_by_episode)
    print(
        f"episodes a second: engine {episode_count / engine_run.seconds:.2f}, "
        f"generate {episode_count / baseline_run.seconds:.2f}: {baseline_run.seconds / engine_run.seconds:.1f} times"
    )
    episode_pairs = zip(engine_run.calls_by_episode, baseline_run.calls_by_episode, strict=True)
    match_count = sum(engine_calls == baseline_calls for engine_calls, baseline_calls in episode_pairs)
    print(f"the same calls in {match_count} of {episode_count} episodes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=48)
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=select_dtype())
    options = parser.parse_args()
    engine = build_engine(InferenceEngine, *load_base_model(BASE_MODEL, options.dtype))
    baseline = build_engine(GenerateBaseline, *load_model(BASE_MODEL, options.dtype))
    print(f"{select_device()}, {torch.get_num_threads()} threads, {options.dtype}")
    for decoder in (engine, baseline):
        play_scenarios(decoder, 1, first_seed=2900)  # warm-up
    report_latency(engine)
    report_throughput(engine, baseline, options.episodes // len(SHIPPED_ADAPTERS))


if __name__ == "__main__":
    main()
