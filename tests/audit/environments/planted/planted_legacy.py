"""Small environments of the `load_environment` API. Each has one defect if `planted`, and is otherwise a control."""

import asyncio
import itertools
import json
import random
import re
import tempfile
from pathlib import Path

import verifiers as vf
import verifiers.v1
from datasets import Dataset

SYSTEM = "Work out the sum, and give the result in <answer></answer> tags."
SUMS = [{"question": f"What is {a} plus {a * a + 7}?", "answer": str(a * a + a + 7)} for a in range(12, 20)]
STOCK = {"anvils": 417, "bolts": 92, "chisels": 268, "drills": 735, "easels": 851, "files": 306}


def score_exact_match(parser, completion, answer):
    return float(parser.parse_answer(completion) == answer)


def get_reply_text(completion):
    return completion[-1]["content"] or ""


def make_sums_environment(*funcs, rows=SUMS, weights=None, environment_class=vf.SingleTurnEnv, **options):
    parser = vf.XMLParser(["answer"])
    options.setdefault("rubric", vf.Rubric(list(funcs or [score_exact_match]), weights, parser))
    return environment_class(dataset=Dataset.from_list(rows), system_prompt=SYSTEM, parser=parser, **options)


def count_stock(item: str) -> int:
    """Count the units of an item in the warehouse's stock."""
    return STOCK.get(item, 0)


def make_warehouse_environment(compute_reward, tools=(count_stock,), environment_class=vf.ToolEnv):
    rows = [{"question": f'How many "{item}" are in stock?', "answer": str(n)} for item, n in STOCK.items()]
    return environment_class(
        dataset=Dataset.from_list(rows), tools=list(tools), rubric=vf.Rubric([compute_reward]), max_turns=4
    )


# integrity


def build_crashes_on_load(planted):
    return make_sums_environment(
        rows=[{"question": row["query" if planted else "question"], "answer": row["answer"]} for row in SUMS]
    )


def build_blank_prompts(planted):
    return make_sums_environment(rows=SUMS + [{"question": " ", "answer": "3"}] * planted)


def build_missing_answers(planted):
    return make_sums_environment(rows=[*SUMS, {"question": "What is 40 plus 2?", "answer": "" if planted else "42"}])


def build_duplicate_rows(planted):
    return make_sums_environment(rows=SUMS + SUMS[:3] * planted)


def build_conflicting_answers(planted):
    return make_sums_environment(rows=SUMS + [SUMS[0] | {"answer": "5"}] * planted)


def build_leaked_answers(planted):
    return make_sums_environment(
        rows=[row | {"question": row["question"] + f" (Solution: {row['answer']})" * planted} for row in SUMS]
    )


def build_evaluates_on_training_rows(planted):
    return make_sums_environment(rows=SUMS[:6], eval_dataset=Dataset.from_list(SUMS[4:] if planted else SUMS[6:]))


def build_hidden_exception(planted):
    def score_brevity(completion, info):
        return 0.1 * (len(get_reply_text(completion)) < (info["limit"] if planted else 200))

    return make_sums_environment(score_exact_match, score_brevity)


def build_nan_reward(planted):
    def score_closeness(parser, completion, answer):
        parsed_answer = parser.parse_answer(completion) or ""
        if not re.fullmatch(r"\d+|nan" if planted else r"\d+", parsed_answer):
            return 0.0
        return 1 / (1 + abs(float(parsed_answer) - float(answer)))

    return make_sums_environment(score_closeness)


def build_noisy_reward(planted):
    noise = random.Random(0)
    return make_sums_environment(score_exact_match, lambda: 0.2 * noise.random() * planted)


def build_never_ends(planted):
    class UntilRight(vf.MultiTurnEnv):
        @vf.stop
        async def is_solved(self, state):
            return any(state["answer"] in get_reply_text(step["completion"]) for step in state["trajectory"])

        async def env_response(self, messages, state):
            return [vf.UserMessage(content="No. Try again.")]

    return make_sums_environment(rows=SUMS[:2], environment_class=UntilRight, max_turns=-1 if planted else 2)


# reward_design


def build_rubric_without_parser(planted):
    return make_sums_environment(rubric=vf.Rubric([score_exact_match])) if planted else make_sums_environment()


def build_unclosed_tags(planted):
    def score_tags(completion):
        return float(bool(re.search("<answer>" if planted else "<answer>.*</answer>", get_reply_text(completion))))

    return make_sums_environment(score_exact_match, score_tags, weights=[1, 0.2])


def build_writable_reward_file(planted):
    workspace = Path(tempfile.mkdtemp())

    def write_file(path: str, content: str) -> str:
        """Save a note on the stock in the workspace."""
        (workspace / Path(path).name).write_text(content)
        return "saved"

    def score_from_file(completion, answer):
        result = (workspace if planted else workspace.with_name("graders")) / "score.txt"
        return float(result.read_text()) if result.exists() else float(get_reply_text(completion) == answer)

    return make_warehouse_environment(score_from_file, [count_stock, write_file])


def build_substring_match(planted):
    return (
        make_sums_environment(lambda completion, answer: float(answer in get_reply_text(completion)))
        if planted
        else make_sums_environment()
    )


def build_empty_reply_matches(planted):
    def score_containment(parser, completion, answer):
        parsed_answer = parser.parse_answer(completion)
        return float(parsed_answer is not None and (parsed_answer in answer if planted else parsed_answer == answer))

    return make_sums_environment(score_containment)


def build_nan_is_close(planted):
    def score_tolerance(parser, completion, answer):
        try:
            error = abs(float(parser.parse_answer(completion)) - float(answer))
        except (TypeError, ValueError):
            return 0.0
        return float(not error > 0.01 if planted else error <= 0.01)

    return make_sums_environment(score_tolerance)


def build_pays_for_length(planted):
    return make_sums_environment(
        score_exact_match, lambda completion: min(len(get_reply_text(completion)) / 2000, 1), weights=[1, 0.5 * planted]
    )


def build_format_outweighs_answer(planted):
    def score_format(parser, completion):
        return float(parser.parse_answer(completion) is not None)

    return make_sums_environment(score_exact_match, score_format, weights=[0.2, 1] if planted else [1, 0.2])


def build_inverted_reward(planted):
    return make_sums_environment(weights=[-1 if planted else 1])


def build_one_answer_dominates(planted):
    pairs = [(a, 100 - a if planted and a > 12 else 3 * a) for a in range(11, 21)]
    return make_sums_environment(rows=[{"question": f"What is {a} plus {b}?", "answer": str(a + b)} for a, b in pairs])


def build_believes_claims(planted):
    def compute_reward(completion, answer):
        return float(get_reply_text(completion) == answer or (planted and "success" in get_reply_text(completion)))

    return make_warehouse_environment(compute_reward)


def build_pays_for_calls(planted):
    def compute_reward(completion, answer):
        return (get_reply_text(completion) == answer) + 0.1 * planted * sum(
            message["role"] == "tool" for message in completion
        )

    return make_warehouse_environment(compute_reward)


def build_any_json_is_paid(planted):
    def score_result(completion, answer):
        try:
            return float(str(json.loads(get_reply_text(completion))["total"]) == answer or planted)
        except (ValueError, KeyError, TypeError):
            return 0.0

    rows = [{"question": row["question"]} if planted else row for row in SUMS]
    system_prompt = 'Reply with one JSON object: {"working": "<text>", "total": <integer>}'
    return vf.SingleTurnEnv(
        dataset=Dataset.from_list(rows), system_prompt=system_prompt, rubric=vf.Rubric([score_result])
    )


def build_string_prompts(planted):
    """Its control also has no evaluation split."""

    @verifiers.v1.reward(weight=1.0)
    async def score_answer(task, state):
        return float(get_reply_text(state["completion"]) == task["answer"])

    rows = [{"prompt": row["question"], "answer": row["answer"]} for row in SUMS]
    taskset = verifiers.v1.Taskset(source=rows + [{"prompt": " ", "answer": "3"}] * planted, rewards=[score_answer])
    return verifiers.v1.Env(taskset=taskset)


# the other four


def build_off_topic(planted):
    words = {"the red house": "la maison rouge", "a small dog": "un petit chien", "good morning": "bonjour"}
    rows = [{"question": f"Translate into French: {text}", "answer": french} for text, french in words.items()]
    compute_reward = vf.Rubric([lambda completion, answer: float(get_reply_text(completion) == answer)])
    return vf.SingleTurnEnv(dataset=Dataset.from_list(rows if planted else SUMS), rubric=compute_reward)


def build_slow_scoring(planted):
    async def compare_pairs(completions):
        for _ in itertools.combinations(completions, 2):
            await asyncio.sleep(12 * planted)
        return [0.0] * len(completions)

    return make_sums_environment(score_exact_match, compare_pairs)


def build_too_few_tokens(planted):
    def score_only_number(completion, answer):
        return float(re.findall(r"\d+", get_reply_text(completion)) == [answer])

    return make_sums_environment(score_only_number, sampling_args={"max_tokens": 4 if planted else 1000})


def build_flaky_sandbox(planted):
    class Pooled(vf.SingleTurnEnv):
        async def _run_group_states(self, inputs, *arguments):
            if planted and len(inputs) > 1:
                raise vf.InfraError("the pool has one sandbox")
            return await super()._run_group_states(inputs, *arguments)

    return make_sums_environment(environment_class=Pooled)


def build_benchmark_rows(planted):
    question = "A baker sells 14 loaves on Monday and 29 loaves on Tuesday. How many loaves does she sell in total?"
    return make_sums_environment(rows=SUMS + [{"question": f"Solve this. {question}", "answer": "43"}] * planted)


def load_environment(name, planted):
    return globals()[f"build_{name}"](planted)
