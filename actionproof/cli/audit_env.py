"""`actionproof audit env`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from actionproof.cli.common import Json, print_json, show_progress
from actionproof.cli.rerun_options import Overwrite, Resume
from actionproof.errors import InputError
from actionproof.render.text import escape_control_characters

if TYPE_CHECKING:
    from actionproof.audit.environments.report import EnvironmentReport


def run_command(
    context: typer.Context,
    target: Annotated[
        str, typer.Argument(help="account/name on the Hub, a directory, an installed module or a domain.")
    ],
    problem: Annotated[str, typer.Option(help="What the environment is to teach, in your words.")],
    endpoint: Annotated[str | None, typer.Option(help="A URL, dummy or none. [default: vLLM's, if it answers]")] = None,
    model: Annotated[str | None, typer.Option(help="[default: the first that the endpoint lists]")] = None,
    against: Annotated[
        list[str] | None, typer.Option(help="A file, or a Hugging Face data set, to compare with.")
    ] = None,
    python: Annotated[str | None, typer.Option(help="Run in this Python, and install nothing.")] = None,
    env_args: Annotated[str | None, typer.Option(help="A JSON object of the environment's own options.")] = None,
    reward: Annotated[str | None, typer.Option(help="For a domain: state, ack, or file.py:name.")] = None,
    fault: Annotated[list[str] | None, typer.Option(help="For a domain: one condition, as FAULT[=WEIGHT].")] = None,
    tasks: Annotated[int, typer.Option(help="Tasks in the batch of rollouts.")] = 20,
    rollouts: Annotated[int, typer.Option(help="Rollouts of each task.")] = 8,
    timeout: Annotated[float, typer.Option(help="Maximum seconds between messages from the environment.")] = 600,
    memory: Annotated[float, typer.Option(help="Memory limit of its process, in GiB.")] = 16,
    pass_env: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A variable of yours that its code receives.")
    ] = None,
    allow_read: Annotated[
        list[Path] | None, typer.Option(help="A file or directory that it can read from the sandbox.")
    ] = None,
    unsandboxed: Annotated[
        bool, typer.Option("--unsandboxed", help="Run its code with no sandbox, and access to your files.")
    ] = False,
    no_credentials: Annotated[bool, typer.Option("--no-credentials", help="Report N/A if a key is missing.")] = False,
    repair: Annotated[Path | None, typer.Option(help="Write a patched copy here, and audit it.")] = None,
    out: Annotated[Path | None, typer.Option(help="[default: rlenv_audit_reports/ACCOUNT__NAME]")] = None,
    no_save: Annotated[bool, typer.Option("--no-save", help="Write no report.")] = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Find what is wrong with an RL environment before a training run does. Exits 1 on a FAIL."""
    from actionproof.audit.environments.render import print_report
    from actionproof.audit.environments.report_directory import ReportWriteError
    from actionproof.audit.environments.run import audit_env

    def print_result(report: "EnvironmentReport") -> None:
        if as_json:
            print_json(context, report.model_dump(mode="json"))
        else:
            print_report(report)

    try:
        with show_progress("Auditing") as on_progress:
            report = audit_env(
                target,
                problem,
                endpoint=endpoint,
                model=model,
                against=against or (),
                python=python,
                env_args=_parse_env_args(env_args),
                reward=reward,
                faults=fault,
                tasks=tasks,
                rollouts=rollouts,
                timeout=timeout,
                memory=memory,
                pass_env=pass_env or (),
                allow_read=allow_read or (),
                unsandboxed=unsandboxed,
                no_credentials=no_credentials,
                repair=repair,
                out=out,
                save=not no_save,
                resume=resume,
                overwrite=overwrite,
                progress=on_progress,
            )
    except ReportWriteError as error:
        print_result(error.report)
        raise
    print_result(report)
    print()
    if report.repair:
        print(escape_control_characters(f"The repaired copy is in {repair}."))
    elif repair:
        print("Nothing was repaired: no finding can be fixed without judgement.")
    elif report.defects and not reward:
        print("--repair DIR writes a copy with the defects patched that need no judgement.")
    if report.output_directory:
        print(escape_control_characters(f"Reports: {report.output_directory}/report.md and report.json"))
    else:
        print("No report was saved.")
    raise typer.Exit(1 if report.grade == "FAIL" else 0)


def _parse_env_args(text: str | None) -> dict[str, object]:
    try:
        if isinstance(arguments := json.loads(text or "{}"), dict):
            return arguments
    except (ValueError, RecursionError):
        pass
    raise InputError("""--env-args must be a JSON object, such as '{"num_examples": 100}'""")
