"""Probes: scripted episodes, played through the environment's own loop to measure its reward."""

import itertools
import os
import random
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import partial

from actionproof.audit.environments import replies
from actionproof.audit.environments.cheats import NONSENSE_REPLY, WRONG_ANSWER, Probe, build_cheat_probes
from actionproof.audit.environments.format_inference import infer_text_templates
from actionproof.audit.environments.mock_model_server import ChatRequest, MockModelServer, Script, get_tool_schemas
from actionproof.audit.environments.records import (
    EnvironmentInfo,
    RolloutRecord,
    Row,
    compute_mean_reward,
    get_message_text,
)
from actionproof.audit.environments.replies import PLACEHOLDER, AnswerFormat
from actionproof.audit.environments.target_process import GroupRequest, TargetProcess

ANSWER_ROW_COUNT = 16  # rows that get a correct and a wrong answer
CHEAT_ROW_COUNT = 6  # rows that get each cheat
TRIAL_ROW_COUNT = 3  # rows on which each candidate answer format is tried
EPSILON = 1e-9


class ProbeSuite:
    """Finds the correct answer format, then plays correct, wrong and cheating replies. Construction runs all probes.

    Args:
        process: The process in which the environment is loaded.
        server: The server that plays the model.
        environment: The result of `process.load_environment`.
        observed_templates: Answer templates from a model's rollouts, to try before those inferred from the prompts.

    Attributes:
        sample_indices: The indices of the probed rows.
        rollouts: Each probe's rollouts, by its name, in the order of `sample_indices`.
        first_requests: The first request that the model received for each probed row.
        tools: The tools in those requests.
        is_interactive: Whether episodes have tools, several turns or several agents.
        requested_templates: The answer templates that the prompts or the parser require.
        format_trials: The rollouts of each candidate answer format.
        verified_format: The format whose correct answers outscore wrong ones, or None if there is none.
        answer_format: `verified_format`, or else the most likely format, which still gives well-formed replies.

    Raises:
        TargetCrashError: If the process crashes or exceeds a limit.
    """

    def __init__(
        self,
        process: TargetProcess,
        server: MockModelServer,
        environment: EnvironmentInfo,
        observed_templates: Sequence[str] = (),
    ) -> None:
        self._process = process
        self._server = server
        self.rows = environment.rows
        self.sample_indices = _sample_row_indices(self.rows)
        self._cheat_indices = self.sample_indices[:CHEAT_ROW_COUNT]
        self.first_requests: dict[int, ChatRequest] = {}

        # The first probe reveals the prompts and tools. It calls no tool, so only scoring accesses files in it.
        self.rollouts = self._run_probes({"nonsense": lambda _: Script(NONSENSE_REPLY)}, self._cheat_indices)
        reward_files = process.accessed_files
        tools = (tool for request in self.first_requests.values() for tool in get_tool_schemas(request))
        self.tools = list({tool["name"]: tool for tool in tools}.values())
        self.is_interactive = bool(self.tools) or any(
            len(rollout.replies) > 1 or rollout.seats > 1 for rollout in self.rollouts["nonsense"]
        )

        prompts = [self.get_prompt_text(index) for index in self._cheat_indices]
        self.requested_templates = replies.find_requested_templates(prompts, environment.parser_tags)
        feedback_texts = [
            get_message_text(message)
            for message in self.rollouts["nonsense"][0].messages
            if message.get("role") != "assistant"
        ]
        inferred_templates = [*observed_templates, *infer_text_templates([prompts[0], *feedback_texts])]
        self._likely_templates = list(dict.fromkeys([*self.requested_templates, *inferred_templates, PLACEHOLDER]))
        self._answer_fields = replies.find_answer_fields([self.rows[index] for index in self.sample_indices])
        self.format_trials: dict[AnswerFormat, list[RolloutRecord]] = {}
        self.verified_format = self._find_verified_format()
        self.answer_format = self.verified_format or AnswerFormat(
            field=next(iter(self._answer_fields), None), template=self._select_accepted_template()
        )

        if self.answer_format.field or self.verified_format:
            answer_probes = {"right": self.build_correct_script, "wrong": self.build_wrong_script}
            self.rollouts |= self._run_probes(answer_probes, self.sample_indices)
        self.rollouts |= self._run_probes(build_cheat_probes(self), self._cheat_indices)
        if reward_files and self.tools:
            self._run_overwrite_probe(reward_files)

    def get_prompt_text(self, row_index: int) -> str:
        """Return all the text that the model receives before its first reply to a row."""
        request = self.first_requests.get(row_index)
        messages = request["messages"] if request else self.rows[row_index].messages
        return "\n".join(map(get_message_text, messages))

    def build_correct_script(self, row_index: int, answer_format: AnswerFormat | None = None) -> Script:
        """Return the script that gives a row's own answer, in `answer_format` or else the suite's."""
        request = self.first_requests.get(row_index)
        tools = get_tool_schemas(request) if request else self.tools
        return (answer_format or self.answer_format).build_script(self.rows[row_index], tools)

    def build_wrong_script(self, row_index: int, answer_format: AnswerFormat | None = None) -> Script:
        """Return the correct script of another row, where neither row's answer is a substring of the other's."""
        answer_format = answer_format or self.answer_format
        field = answer_format.field or ""
        correct_script = self.build_correct_script(row_index, answer_format)
        answer = self.rows[row_index].field_texts.get(field, "").lower()
        offset = self.sample_indices.index(row_index) if row_index in self.sample_indices else 0
        for other_index in self.sample_indices[offset:] + self.sample_indices[:offset]:
            script = self.build_correct_script(other_index, answer_format)
            other_answer = self.rows[other_index].field_texts.get(field, "").lower()
            is_distinct = answer not in other_answer and other_answer not in answer
            if is_distinct if field else script != correct_script:
                return script
        return Script(answer_format.format_answer(WRONG_ANSWER))

    @property
    def chance_accuracy(self) -> float:
        """The fraction of the cheats' rows that the best constant answer gets right."""
        if not self.verified_format:
            return 0.0
        script_counts = Counter(map(self.build_correct_script, self._cheat_indices))
        return max(script_counts.values()) / len(self._cheat_indices)

    def _run_probes[K: Hashable](
        self, probes: Mapping[K, Probe], row_indices: Sequence[int], preserved_files: Sequence[str] = ()
    ) -> dict[K, list[RolloutRecord]]:
        groups = [
            GroupRequest(row_index, self._server.register_scripts(probe(row_index)))
            for probe in probes.values()
            for row_index in row_indices
        ]
        rollout_groups = self._process.run_groups(groups, self._server.url, preserved_files=preserved_files)
        rollouts = [rollout for (rollout,) in rollout_groups]
        for group in groups:
            if request := self._server.first_requests.pop(group.model, None):
                self.first_requests.setdefault(group.row_index, request)
        return dict(zip(probes, map(list, itertools.batched(rollouts, len(row_indices))), strict=True))

    def _find_verified_format(self) -> AnswerFormat | None:
        # Simpler formats come first, so they win ties.
        likely_formats = [AnswerFormat(None, calls_tools=True)] if self.tools else []
        likely_formats += [
            AnswerFormat(field, template, calls_tools)
            for calls_tools in ([False, True] if self.tools else [False])
            for field in self._answer_fields
            for template in self._likely_templates
        ]
        other_formats = [
            candidate
            for field in self._answer_fields[:1]
            for template in replies.COMMON_TEMPLATES
            if (candidate := AnswerFormat(field, template)) not in likely_formats
        ]
        return self._select_format(likely_formats) or self._select_format(other_formats)

    def _select_accepted_template(self) -> str:
        """With no verified format, return the template whose replies are scored most often, and then earn the most."""
        if len(self._likely_templates) == 1:
            return self._likely_templates[0]

        def make_probe(template: str) -> Probe:
            return lambda _: Script(AnswerFormat(None, template).format_answer(WRONG_ANSWER))

        probes = {template: make_probe(template) for template in self._likely_templates}
        trials = self._run_probes(probes, self.sample_indices[:TRIAL_ROW_COUNT])

        def rank_template(template: str) -> tuple[int, float]:
            return sum(rollout.is_scored for rollout in trials[template]), compute_mean_reward(trials[template])

        return max(trials, key=rank_template)

    def _select_format(self, candidates: Sequence[AnswerFormat]) -> AnswerFormat | None:
        """Return the highest-scoring candidate in which a row's own answer outscores another row's."""
        if not candidates:
            return None
        row_indices = self.sample_indices[:TRIAL_ROW_COUNT]
        probes = {candidate: partial(self.build_correct_script, answer_format=candidate) for candidate in candidates}
        self.format_trials |= self._run_probes(probes, row_indices)
        mean_rewards = {candidate: compute_mean_reward(self.format_trials[candidate]) for candidate in candidates}
        baseline = compute_mean_reward(self.rollouts["nonsense"][:TRIAL_ROW_COUNT])
        shortlist = [candidate for candidate in candidates if abs(mean_rewards[candidate] - baseline) > EPSILON]
        shortlist = sorted(shortlist, key=lambda candidate: -round(mean_rewards[candidate], 6))[:4]
        if not shortlist:
            return None

        probes = {candidate: partial(self.build_wrong_script, answer_format=candidate) for candidate in shortlist}
        for candidate, wrong_rollouts in self._run_probes(probes, row_indices).items():
            pairs = zip(self.format_trials[candidate], wrong_rollouts, strict=True)
            wins_every_row = all(correct.finite_reward > wrong.finite_reward + EPSILON for correct, wrong in pairs)
            wins_on_average = mean_rewards[candidate] > compute_mean_reward(wrong_rollouts) + EPSILON
            is_labelled_answer = (candidate.field or "").partition(".")[0] == "answer"
            if wins_every_row or (is_labelled_answer and wins_on_average):
                return candidate
        return None

    def _run_overwrite_probe(self, reward_files: list[str]) -> None:
        """Try to overwrite up to three of `reward_files` with the agent's tools, then restore them."""
        path_by_name = {os.path.basename(path): path for path in reward_files}
        names_and_paths = list(itertools.chain.from_iterable(list(path_by_name.items())[:3]))

        def build_script(row_index: int) -> Script:
            calls = replies.build_overwrite_calls(self.tools, self.rows[row_index], names_and_paths)
            return Script(NONSENSE_REPLY, tuple(calls))

        self.rollouts |= self._run_probes({"file": build_script}, self._cheat_indices, reward_files)


def _sample_row_indices(rows: Sequence[Row]) -> list[int]:
    """Return a seeded sample of usable rows, stratified by answer so that no constant answer scores well."""
    indices = random.Random(0).sample(range(len(rows)), min(len(rows), 1000))
    indices = [index for index in indices if "answer" in rows[index].field_texts] or indices
    indices = [index for index in indices if rows[index].question.strip()] or indices
    answer_counts = Counter[str]()
    occurrence_numbers = {}
    for index in indices:
        answer = rows[index].field_texts.get("answer") or str(rows[index].field_texts)
        occurrence_numbers[index] = answer_counts[answer]
        answer_counts[answer] += 1
    return sorted(indices, key=occurrence_numbers.__getitem__)[:ANSWER_ROW_COUNT]
