import io
import json
import shlex
import stat
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.domain_files.editing import write_task_calls
from actionproof.domain_files.parsing import read_domain_file
from actionproof.search import check_selection
from tests.domain_files.conftest import HEADER, SERVER, TASKS, write_domain_file

RECORD = ["record", "--domain", "domain.yaml", "--write-plans", "--policy", "policy.py:select_call"]
POLICY = """
import json
import actionproof as ap

def select_call(messages, tools):
    calls = json.loads(messages[1]["content"])
    return ap.Call(*calls[sum(message["role"] == "tool" for message in messages)])
"""
APPEND = ["append_text", {"path": "a.txt", "text": "b"}]
FINISH = ["finish", {"status": "done", "message": "Done."}]
PLAN = [ap.Call("append_text", {"path": "a.txt", "text": "no\n# 1"})]
CHECKS = [ap.Call("list_items")]


@pytest.fixture(autouse=True)
def install_policy(project_directory, monkeypatch):
    Path("policy.py").write_text(POLICY)
    monkeypatch.setattr(check_selection, "_CLOCK_TICK_SECONDS", 0.02)


def write_tasks(*call_lists, header=HEADER):
    """Write one task for each list of calls. Its instruction is that list, which the policy follows."""
    tasks = "".join(f"  - instruction: {json.dumps(json.dumps(calls))}\n" for calls in call_lists)
    return write_domain_file(f"{header}tasks:\n{tasks}")


def list_calls(sections):
    return [[section.tool, section.arguments] for section in sections]


def test_write_plans_derives_repeatable_checks(run_command):
    read_status = ["get_status", {"path": "a.txt"}]
    path = write_tasks([["read_file", {"path": "missing"}], APPEND, ["wait", {"seconds": 1}], read_status, FINISH])
    status, output = run_command(*RECORD, "--yes")
    assert status == 0 and "content: 'a' -> 'ab'" in output
    (task,) = read_domain_file(path).content.tasks
    assert list_calls(task.plan) == [APPEND]
    assert list_calls(task.checks) == [["read_file", {"path": "a.txt"}]]
    assert run_command(*RECORD) == (0, "Completed 0 of 0 incomplete tasks in domain.yaml.\n")


def test_write_plans_derives_sql_checks(run_command):
    header = f"name: shop\ndatabase: shop.db\nmcp_servers:\n  - command: {json.dumps([*SERVER, '{database_path}'])}\n"
    statements = ["UPDATE items SET stock = stock - 1", "INSERT INTO items (name) VALUES ('ink')"]
    path = write_tasks([*(["execute_sql", {"sql": sql}] for sql in statements), FINISH], header=header)
    assert run_command(*RECORD, "--yes")[0] == 0
    assert [check.arguments["sql"] for check in read_domain_file(path).content.tasks[0].checks] == [
        'SELECT "stock" FROM "items" WHERE "id" = 1',
        'SELECT count(*) AS row_count FROM "items"',
    ]
    assert ap.prove(ap.load_policy("careful"), str(path), max_faults=1).status == "proved"


def test_init_and_write_plans_on_postgres(run_command, postgres_server, monkeypatch):
    url = postgres_server.create_database("CREATE TABLE items (id SERIAL PRIMARY KEY, name TEXT)")
    instruction = json.dumps([["execute_sql", {"sql": "INSERT INTO items (name) VALUES ('ink')"}], FINISH])
    monkeypatch.delenv("DATABASE_URL", raising=False)
    status, output = run_command(
        "init", "--database", url, "--mcp", shlex.join(SERVER), "--env", f"STORE={url}", "--task", instruction
    )
    file = read_domain_file(Path("domain.yaml"))
    assert status == 0 and postgres_server.address["password"] not in file.text + output
    assert (file.content.database, file.content.mcp_servers[0].env) == ("${DATABASE_URL}", {"STORE": "{database_url}"})

    monkeypatch.setenv("DATABASE_URL", url)
    assert run_command(*RECORD, "--yes")[0] == 0
    assert len(read_domain_file(file.path).content.tasks[0].checks) == 1
    assert postgres_server.run_query("SELECT count(*) FROM items", url) == [(0,)]


def test_write_plans_keeps_existing_plan(run_command):
    path = write_domain_file(HEADER + TASKS.partition("    checks")[0])
    assert run_command(*RECORD[:-1], "trusting", "--yes")[0] == 0
    (task,) = read_domain_file(path).content.tasks
    assert (list_calls(task.plan), list_calls(task.checks)) == ([APPEND], [["read_file", {"path": "a.txt"}]])


def test_write_plans_writes_only_approved_successful_runs(run_command, monkeypatch):
    failure = ["finish", {"status": "not_done", "message": "Stuck."}]
    path = write_tasks([APPEND, FINISH], [FINISH], [APPEND, failure], [APPEND, FINISH])
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    status, output = run_command(*RECORD)
    assert status == 1 and "the run changed nothing" in output and "claimed not_done: Stuck." in output
    assert [bool(task.plan) for task in read_domain_file(path).content.tasks] == [False, False, False, True]


def test_write_plans_requires_approval(run_command, monkeypatch):
    path = write_tasks([APPEND, FINISH])
    text = path.read_text()
    monkeypatch.setattr("sys.stdin", io.StringIO())
    status, output = run_command(*RECORD)
    assert status == 2 and "pass --yes" in output and path.read_text() == text


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--write-plans", "--policy", "careful"], "needs one --domain that is a YAML file"),
        (["--write-plans", "--policy", "careful", "--domain", "domain.yaml"], "follows a plan"),
        (["--yes"], "--yes needs --write-plans"),
    ],
)
def test_record_rejects_invalid_options(run_command, arguments, expected):
    write_tasks([FINISH])
    status, output = run_command("record", *arguments)
    assert status == 2 and expected in output


@pytest.mark.parametrize(
    "task",
    [
        "  - instruction: 'One'\n",
        "  - instruction: One  # why\n",
        "  - instruction: |\n      One\n      two\n",
        "  - instruction: One\n    expected_answer: 7  # seven\n",
    ],
)
@pytest.mark.parametrize("separator", ["", "\n", "  # The second task.\n", "\n  # The second task.\n"])
def test_write_task_calls_only_adds_lines(task, separator):
    rest = f'{separator}  - instruction: "Two"\n# The end.\n'
    path = write_domain_file(f"# The start.\n{HEADER}\ntasks:  # all\n{task}{rest}")
    path.chmod(0o600)
    file = read_domain_file(path)
    write_task_calls(path, 0, file.content.tasks[0], {"plan": PLAN, "checks": CHECKS})
    new_lines = (
        '    plan:\n      - tool: append_text\n        arguments: {path: "a.txt", text: "no\\n# 1"}\n'
        "    checks:\n      - tool: list_items\n        arguments: {}\n"
    )
    text = path.read_text()
    assert new_lines in text and text.replace(new_lines, "") == file.text
    assert text.endswith(rest) and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_write_task_calls_rejects_task_that_changed():
    path = write_tasks([FINISH])
    (section,) = read_domain_file(path).content.tasks
    text = write_tasks([APPEND]).read_text()
    with pytest.raises(ap.DomainError, match="changed during the run"):
        write_task_calls(path, 0, section, {"plan": PLAN})
    assert path.read_text() == text


def test_record_without_write_plans_writes_recordings(run_command):
    write_domain_file(HEADER + TASKS)
    assert run_command(*"record --domain domain.yaml --policy trusting --seeds 1 --out replays".split())[0] == 0
    outcomes = {episode.verdict.outcome for episode in ap.read_episodes("replays/notes.json")}
    assert {"success", "false_success"} <= outcomes
