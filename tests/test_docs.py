"""Run the commands and the code of the README and the docs, as a reader would. CONTRIBUTING.md has the rules."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from actionproof.cli import build_cli

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
BLOCK = re.compile(r"(<!-- not run: [^\n]+ -->\n)?^```(\w*)\n(.*?)^```", re.S | re.M)


def split_commands(code):
    return [line for line in code.replace("\\\n", " ").splitlines() if line.strip()]


def build_program(page):
    """A page as one Python program. Its shell blocks share their exported and plain variables."""
    steps = ["import pathlib, subprocess, sys", "_shared = {'__name__': '__main__'}", "_set = ''"]
    for skipped, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if file := re.match(r"# file: (\S+)", code):
            steps.append(f"pathlib.Path({file[1]!r}).write_text({code!r}, encoding='utf-8')")
        elif language == "python" and not skipped:
            steps.append(f"exec(compile({code!r}, {page.name!r}, 'exec'), _shared)")
        elif language == "sh" and not skipped:
            commands = "\n".join(add_exit_check(line) for line in split_commands(code))
            steps.append(f"subprocess.run(['bash', '-ec', _set + {commands!r}], check=True)")
            settings = [line for line in split_commands(code) if re.match(r"(export )?\w+=\S+\s*(#.*)?$", line)]
            steps.append(f"_set += {''.join(f'{line}\n' for line in settings)!r}")
    return "\n".join(steps) if len(steps) > 3 else None


def add_exit_check(line):
    return f"status=0; {{ {line}\n}} || status=$?; test $status = 1" if re.search("#.*exits 1", line) else line


@pytest.mark.parametrize("page", list(filter(build_program, PAGES)), ids=lambda page: page.name)
def test_documentation_blocks_run(page, tmp_path):
    program = build_program(page)
    for directory in ("examples", "environments", "replays"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    if page.name == "README.md":
        expected_lines = re.findall(r"print\(.*  # (.*)", page.read_text(encoding="utf-8"))
        assert expected_lines and set(expected_lines) <= set(result.stdout.splitlines())


@parametrize_pages
def test_documentation_blocks_have_valid_options_and_syntax(page):
    for _, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        assert language not in ("", "console", "bash", "shell"), "name a block sh, python or text"
        if language == "python":
            compile(code, page.name, "exec")
        for line in split_commands(code) if language == "sh" else ():
            program, *words = shlex.split(line, comments=True) or [""]
            if program == "actionproof":
                command = typer.main.get_command(build_cli(words))
                while hasattr(command, "commands"):
                    command = command.commands[words.pop(0)]
                known = {name for option in command.params for name in option.opts + option.secondary_opts}
                assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known | {"--help"}


@parametrize_pages
def test_documentation_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text(encoding="utf-8"))):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
