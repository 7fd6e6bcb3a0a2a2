"""The command line. Each command is a function `run_command` in the file of its name, imported on use."""

import importlib
import io
import sys
from contextlib import redirect_stdout

import typer

from actionproof.errors import InputError
from actionproof.render.text import escape_control_characters

COMMANDS = {  # `audit env` is in audit_env.py
    "demo": "Open the app.",
    "init": "Write a domain file for your own store and MCP server.",
    "compare": "Play one scenario with several policies, side by side.",
    "eval": "Measure how often a policy claims a success that did not happen.",
    "prove": "Find the smallest fault schedule that makes a policy lie.",
    "solve": "Find the best policy for a reward, and see whether it lies.",
    "check": "Find what is wrong with a domain.",
    "train": "Train a LoRA adapter towards the best policy of a reward.",
    "replay": "Show episodes, or verify them.",
    "import": "Turn other tools' logs into episodes.",
    "report": "Give the rates of a served or stopped sweep.",
    "record": "Make the app's recordings, or a domain file's plans.",
    "serve openenv": "Serve an OpenEnv environment.",
    "serve mcp": "Offer tasks and tools to any MCP client.",
    "audit traces": "Find unsupported claims in logs that you already have.",
    "audit env": "Find what is wrong with an RL environment.",
    "audit judges": "Measure judges against known labels.",
    "audit model": "Score a model as the reviewer of other models' outputs.",
}
GROUPS = {
    "serve": "Serve the world to outside agents and trainers.",
    "audit": "Audit logs, an RL environment, a panel of judges, or a reviewer.",
}


def build_cli(arguments: list[str]) -> typer.Typer:
    """Build the command tree. Only the command that `arguments` select is imported; the rest are lines of help."""
    root = _create_group("Check whether a tool-calling agent did what it said it did.")
    groups = {"": root}
    leading_words = [word for word in arguments if word != "--"]
    for full_name, summary in COMMANDS.items():
        group_name, _, name = full_name.rpartition(" ")
        if group_name not in groups:
            groups[group_name] = _create_group(GROUPS[group_name])
            root.add_typer(groups[group_name], name=group_name)
        words = full_name.split()
        is_selected = leading_words[: len(words)] == words
        module_name = f"{__name__}.{'_'.join(words)}"
        function = importlib.import_module(module_name).run_command if is_selected else lambda: None
        groups[group_name].command(name, short_help=summary)(function)
    return root


def _create_group(summary: str) -> typer.Typer:
    group = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

    @group.callback(invoke_without_command=True, help=summary)
    def show_help(context: typer.Context) -> None:
        if context.invoked_subcommand is None:
            print(context.get_help())

    return group


def run_cli(arguments: list[str]) -> int:
    """Run a command, and return its exit status: 0, 1 if a check failed, or 2 for bad input (one line on stderr)."""
    stdout = sys.stdout
    try:
        # With --json, stdout is the document alone, whatever a user's tool or a library prints.
        with redirect_stdout(sys.stderr if "--json" in arguments else stdout):
            return build_cli(arguments)(arguments, prog_name="actionproof", standalone_mode=False, obj=stdout) or 0
    except (InputError, typer.TyperException, OSError) as error:
        message = getattr(error, "format_message", error.__str__)().replace("Value error, ", "")  # Typer's
        print(f"error: {escape_control_characters(' '.join(message.split()))}", file=sys.stderr)
        return 2
    except typer.Abort:
        return 130


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has every character
    sys.exit(run_cli(sys.argv[1:]))
