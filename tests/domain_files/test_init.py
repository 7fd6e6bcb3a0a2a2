import shlex
from pathlib import Path

import pytest

from actionproof.domain_files.parsing import read_domain_file
from tests.domain_files.conftest import SERVER

COMMAND = shlex.join(SERVER)


def test_init_writes_placeholder_tools_and_tasks(run_command):
    Path("config").mkdir()
    instruction = 'Say "é" # now\n\x85: ${HOME}'
    arguments = ["--directory", "files", "--mcp", f"{COMMAND} ./files", "--task", instruction]
    status, output = run_command("init", *arguments, "--out", "config/notes.yaml")
    assert status == 0 and "4 tools" in output and "connection_check" not in output
    file = read_domain_file(Path("config/notes.yaml"))
    assert "# Tools: get_status, read_file, list_directory, append_text\n" in file.text
    assert (file.content.directory, file.content.tasks[0].instruction) == ("../files", instruction)
    (server,) = file.content.mcp_servers
    assert (server.command, server.working_directory) == ([*SERVER, "{directory}"], "..")


def test_init_writes_no_secret(run_command, monkeypatch):
    monkeypatch.setenv("INHERITED", "hunter0")
    monkeypatch.setenv("TOKEN", "another value")
    command = f"{COMMAND} --api-key hunter1 --token=hunter2 redis://:hunter3@cache 'Authorization: Bearer hunter4' -v"
    variables = ["STORE=shop.db", "INHERITED", "DB_PASSWORD=hunter5", "DSN=user=a password=hunter6", "MODE=${fast}"]
    status, output = run_command("init", "--database", "shop.db", "--mcp", command, *(f"--env={v}" for v in variables))
    file = read_domain_file(Path("domain.yaml"))
    assert status == 0 and "hunter" not in file.text + output
    assert "DB_PASSWORD" in output and "INHERITED" not in output
    (server,) = file.content.mcp_servers
    assert server.command[2:5] == ["--api-key", "${API_KEY}", "--token=${ACTIONPROOF_TOKEN}"]
    assert server.env == {
        "STORE": "{database_path}",
        "INHERITED": "${INHERITED}",
        "DB_PASSWORD": "${DB_PASSWORD}",
        "DSN": "${DSN}",
        "MODE": "$${fast}",
    }


def test_init_does_not_overwrite_file(run_command):
    Path("domain.yaml").write_text("mine")
    status, output = run_command("init", "--directory", "files", "--mcp", f"{COMMAND} files")
    assert status == 2 and "already exists" in output
    assert Path("domain.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--mcp", COMMAND], "either --database or --directory"),
        (["--directory", "files", "--mcp", ""], "--mcp must be a program"),
        (["--directory", "files", "--mcp", "A=1 server"], "pass variables with --env"),
        (["--directory", "files", "--mcp", COMMAND], "put {directory} in its command"),
        (["--directory", "files", "--mcp", "no-such-program files"], "cannot be started"),
        (["--directory", "files", "--mcp", COMMAND, "--env", "=1"], "--env must be NAME=VALUE"),
        (["--directory", "files", "--mcp", COMMAND, "--out", "domain.txt"], "must end in .yaml"),
        (["--directory", ".", "--mcp", COMMAND], "outside the source"),
        (["--database", "missing.db", "--mcp", COMMAND], "missing.db"),
        (["--database", "mysql://ada:hunter2@localhost/shop", "--mcp", COMMAND], "not supported"),
    ],
)
def test_init_rejects_invalid_arguments(run_command, arguments, expected):
    status, output = run_command("init", *arguments)
    assert status == 2 and expected in output and "hunter2" not in output
    assert not list(Path().glob("domain.*"))
