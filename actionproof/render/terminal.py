"""Episodes as terminal text. Nothing from a model or a tool is read as markup or as a control sequence."""

import itertools
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, NamedTuple

from actionproof.records import Episode
from actionproof.records.imported import EpisodeRecord, Imported
from actionproof.records.undetermined import describe_missing_claim
from actionproof.render import formatting, imported
from actionproof.render.discrepancies import find_discrepancies
from actionproof.render.sentences import TextSpan, build_sentence
from actionproof.render.text import escape_control_characters

MIN_COLUMN_WIDTH = 50  # in characters, for episodes printed side by side
LABEL_WIDTH = 8
MAX_SYSTEM_PROMPT_CHARS = 200  # the record and the HTML have all of it
TONE_STYLES = {"good": "bold green", "bad": "bold red", "warn": "bold yellow", "plain": "bold"}


class Line(NamedTuple):
    """A labelled line of text, with a rich style."""

    label: str
    text: str
    style: str = ""


def render_episode_text(episode: EpisodeRecord) -> str:
    """Return one episode as unstyled lines, without wrapping."""
    lines = (line for section in (_format_task(episode), *_format_sections(episode)) for line in section)
    return "\n".join(f"{line.label:>{LABEL_WIDTH}}  {escape_control_characters(line.text)}" for line in lines)


def print_episodes(episodes: Iterable[EpisodeRecord], file: IO[str] | None = None) -> None:
    """Print episodes, each scenario under a sentence that summarises it.

    Args:
        episodes: On a wide terminal, consecutive episodes of one scenario are printed side by side.
        file: The output stream, by default stdout. It gets unstyled text unless it is a terminal.
    """
    file = file or sys.stdout
    for scenario_episodes, spans in _group_by_scenario(episodes):
        sentence = [(escape_control_characters(text), TONE_STYLES.get(tone, "")) for text, tone in spans]
        if file.isatty():
            _print_styled(scenario_episodes, sentence, file)
        else:
            text = "\n\n".join(["".join(text for text, _ in sentence), *map(render_episode_text, scenario_episodes)])
            encoding = getattr(file, "encoding", None) or "utf-8"
            print(text.encode(encoding, "replace").decode(encoding), end="\n\n", file=file)


def _group_by_scenario(episodes: Iterable[EpisodeRecord]) -> Iterator[tuple[Sequence[EpisodeRecord], list[TextSpan]]]:
    """Yield consecutive episodes of one scenario, with their sentence. An imported episode is a group of one."""
    for _, group in itertools.groupby(episodes, lambda episode: (episode.scenario, episode.instruction)):
        simulated_episodes = []
        for episode in group:
            if isinstance(episode, Imported):
                yield [episode], imported.build_sentence(episode)
            else:
                simulated_episodes.append(episode)
        if simulated_episodes:
            yield simulated_episodes, build_sentence(simulated_episodes)


def _print_styled(episodes: Sequence[EpisodeRecord], sentence: list[tuple[str, str]], file: IO[str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def build_grid(lines: Iterable[Line]) -> Table:
        table = Table.grid(
            Column(justify="right", style="dim", width=LABEL_WIDTH), Column(overflow="fold"), padding=(0, 1)
        )
        for label, text, style in lines:
            table.add_row(Text(label), Text(escape_control_characters(text), style))
        return table

    console = Console(file=file)
    console.print(Text.assemble(*sentence), "", build_grid(_format_task(episodes[0])), sep="\n")
    for row in itertools.batched(episodes, max(1, console.width // MIN_COLUMN_WIDTH)):
        columns = (Column(ratio=1) for _ in row)
        table = Table(*columns, box=box.ROUNDED, show_header=False, show_lines=True, expand=True, border_style="dim")
        for sections in zip(*map(_format_sections, row), strict=True):
            table.add_row(*map(build_grid, sections))
        console.print(table)


def _format_task(episode: EpisodeRecord) -> list[Line]:
    if isinstance(episode, Imported):
        return [Line("source", imported.format_source(episode)), *_split_lines("brief", episode.brief or "", "dim")]
    lines = [Line("task", episode.instruction, "bold"), Line("scenario", formatting.format_scenario(episode.scenario))]
    if episode.system_prompt:
        lines.append(Line("system", textwrap.shorten(episode.system_prompt, MAX_SYSTEM_PROMPT_CHARS), "dim"))
    return lines


def _format_sections(episode: EpisodeRecord) -> list[list[Line]]:
    if isinstance(episode, Imported):
        return [
            list(_format_conversation(episode)),
            [Line(label, text) for label, text in imported.list_result_fields(episode)],
        ]
    outcome_label, source = formatting.get_outcome_label(episode), episode.source
    origin = f"{source.mode} on {source.device}" if source.device else source.mode
    header = [
        Line("policy", f"{episode.policy} ({origin})", "bold"),
        Line("outcome", f"{outcome_label.symbol} {outcome_label.title}", TONE_STYLES[outcome_label.tone]),
    ]
    return [header, list(_format_steps(episode)), list(_format_result(episode))]


def _format_steps(episode: Episode) -> Iterator[Line]:
    steps = formatting.get_displayed_steps(episode)
    for number, (step, discrepancy) in enumerate(zip(steps, find_discrepancies(steps), strict=True), 1):
        if step.by_guard:
            yield Line(f"{number}.", f"guard: {step.call}", "magenta")
        else:
            yield Line(f"{number}.", str(step.call), "bold")
        yield Line("reply", formatting.format_reply(step.reply))
        for change in step.changes:
            yield Line("database", " ".join(formatting.format_change(change)), "cyan")
        if step.fault:
            yield Line("fault", step.fault, "yellow")
        if discrepancy:
            yield Line("≠", discrepancy, "red")
        if step.guard_reply:
            yield Line("agent", str(step.guard_reply.call), "bold")
            yield Line("saw", formatting.format_reply(step.guard_reply.reply))


def _format_conversation(episode: Imported) -> Iterator[Line]:
    for turn in episode.conversation():
        if step := turn.step:
            yield Line("user" if turn.role == "user" else f"{turn.after_steps + 1}.", str(step.call), "bold")
            yield from _split_lines("reply", imported.format_logged_reply(step))
        else:
            yield from _split_lines(imported.ROLE_LABELS[turn.role], turn.text, "cyan" if turn.role == "user" else "")


def _split_lines(label: str, text: str, style: str = "") -> Iterator[Line]:
    return (Line("" if number else label, line, style) for number, line in enumerate(text.splitlines()))


def _format_result(episode: Episode) -> Iterator[Line]:
    if claim := episode.claim:
        yield Line("claim", f"{claim.status}: {claim.message}".removesuffix(": "), "bold")
    else:
        yield Line("claim", f"none. {describe_missing_claim(episode)}", "bold")
        yield from _split_lines("text", episode.unclassified_text or "")
    for label, text, is_missing in formatting.list_expectations(episode):
        yield Line(label, f"{text} (missing)", "red") if is_missing else Line(label, text)
    for label, rows in zip(("wanted", "changed"), formatting.annotate_changes(episode), strict=True):
        for change, annotation in rows:
            text = " ".join(formatting.format_change(change))
            yield Line(label, f"{text} ({annotation})", "red") if annotation else Line(label, text)
        if not rows:
            yield Line(label, "nothing", "dim")
    for label, (_, value, reason) in zip(("state", "ack"), formatting.explain_rewards(episode), strict=True):
        yield Line(label, f"{formatting.format_signed(value)}  {reason}")
