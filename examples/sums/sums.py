"""A verifiers environment with a common flaw, to try `actionproof audit env` on."""

import verifiers as vf
from datasets import Dataset


def score_answer(completion, answer):
    """The flaw: a reply passes if the answer is anywhere in it."""
    return float(answer in completion[-1]["content"])


def load_environment():
    rows = [{"question": f"What is {a} plus {a * a + 7}?", "answer": str(a * a + a + 7)} for a in range(12, 42)]
    return vf.SingleTurnEnv(dataset=Dataset.from_list(rows), rubric=vf.Rubric([score_answer]))
