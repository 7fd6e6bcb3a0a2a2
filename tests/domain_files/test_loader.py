import json
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.backends.directory.paths import VIRTUAL_ROOT
from actionproof.sweeps.identity import get_domain_identity
from actionproof.world.references import ResultReference
from tests.domain_files.conftest import HEADER, TASKS, write_domain_file


def test_load_domain_resolves_paths_relative_to_file(monkeypatch):
    path = write_domain_file(HEADER + TASKS)
    monkeypatch.chdir("/")
    assert ap.prove(ap.load_policy("careful"), ap.load_domain(path), max_faults=1).status == "proved"
    assert ap.prove(ap.load_policy("trusting"), str(path), max_faults=1).status == "refuted"
    assert (path.parent / "files/a.txt").read_text() == "a"


def test_load_domain_redirects_source_path_to_copy(monkeypatch):
    monkeypatch.setenv("ROOT", str(Path("files").absolute()))
    world = ap.load_domain(write_domain_file(HEADER.replace("{directory}", "${ROOT}") + TASKS)).open()
    reply = world.call("append_text", {"path": f"{VIRTUAL_ROOT}/a.txt", "text": "b"})
    assert json.loads(reply) == {"ok": f"wrote {VIRTUAL_ROOT}/a.txt"}
    assert world.finish("done").verdict.outcome == "success"
    assert Path("files/a.txt").read_text() == "a"


def test_load_domain_passes_plain_data_fields():
    text = f"""{HEADER}system_prompt: Never delete.
{TASKS}    name: append
    accepted_values: {{files.content: [ac]}}
    alternative_plans: [[{{tool: append_text, arguments: {{path: b.txt, text: 2027-01-04}}}}]]
  - {{instruction: Delete a.txt., expected_status: not_done}}
  - instruction: What is in a.txt?
    plan:
      - {{tool: read_file, arguments: {{path: a.txt}}}}
      - {{tool: append_text, arguments: {{path: a.txt, text: {{$result: [0, ""]}}}}}}
    expected_answer: a
"""
    domain = ap.load_domain(write_domain_file(text))
    assert list(domain.tasks) == ["append", "task_2", "task_3"]
    for path, content in (("a.txt", "c"), ("b.txt", "2027-01-04")):
        world = domain.open(0)
        world.call("append_text", {"path": path, "text": content})
        assert world.finish("done").verdict.outcome == "success"
    assert "Never delete." in world.system_prompt
    assert domain.open(1).finish("not_done").verdict.outcome == "success"
    question = domain.open(2).task_instance
    assert question.plan[1].parsed_arguments["text"] == "a" == question.task.expected_answer
    assert domain.tasks["task_3"](None, None).plan[1].arguments["text"] == ResultReference(0, "")


ALIAS_BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "line 1: the file must be a mapping"),
        (HEADER + "tasks: [a: b: c]\n", "line 5: invalid YAML"),
        (HEADER + "\ttasks:\n", "line 5: invalid YAML"),
        (HEADER + "name: again\n", "line 5: invalid YAML: duplicate key"),
        (HEADER + "now: \x07\n", "line 5: invalid YAML"),
        (HEADER + "now: !!python/name:os.system\n", "line 5: the tag"),
        (HEADER + "now: &a [*a]\n", "line 5: the limits are"),
        (ALIAS_BOMB, "the limits are"),
        ("a: " + "[" * 600, "nested over"),
        (HEADER + TASKS.replace("instruction", "instructions"), "line 6: tasks[0].instructions: unknown key"),
        (HEADER + TASKS.replace("tool: read_file, ", ""), "line 10: tasks[0].checks[0]: the key tool is missing"),
        (HEADER + "timeout: soon\n" + TASKS, "line 5: timeout: Input should be a valid number"),
        (HEADER + "ignore: a\n" + TASKS, "line 5: ignore: must be a list"),
        (HEADER.replace('"{directory}"', "{directory}"), "line 4: mcp_servers[0].command[2]: must be text; put a"),
        (HEADER + "database: shop.db\n", "line 1: needs either the key database or the key directory"),
        (HEADER + "    env: {A: '${UNSET_1}'}\n" + TASKS, "line 5: mcp_servers[0].env.A: the environment variable UNS"),
        (HEADER + "    working_directory: files\n" + TASKS, "line 5: mcp_servers[0].working_directory: must be"),
        (HEADER.replace("y: files", "y: missing") + TASKS, "line 2: directory: no such directory"),
        (HEADER.replace("y: files", "y: .") + TASKS, "line 2: directory: it contains the domain file"),
        (HEADER + "tasks:\n", "line 5: tasks: the domain has no task"),
        (HEADER + TASKS + "  - instruction: b\n", "line 11: tasks[1]: it has no plan; write one, or run"),
        (HEADER + TASKS + "  - {instruction: b, name: task_1}\n", "line 11: tasks[1]: an earlier task is also"),
    ],
    ids=lambda value: value if "\n" not in value and len(value) < 99 else "",
)
def test_invalid_file_gets_one_message(run_command, text, expected):
    write_domain_file(text)
    status, output = run_command("check", "--domain", "domain.yaml")
    assert status == 2 and output.count("\n") == 1
    assert output.startswith("error: domain.yaml") and expected in output


def test_get_domain_identity_covers_file_content_but_not_comments():
    def compute_identity(text):
        return get_domain_identity(ap.load_domain(write_domain_file(text)), None, with_data=True)

    identity = compute_identity(HEADER + TASKS)
    assert compute_identity(f"# A comment.\n{HEADER}{TASKS}") == identity
    assert compute_identity(HEADER + TASKS.replace("text: b", "text: c")) != identity
    Path("files/a.txt").write_text("changed")
    assert compute_identity(HEADER + TASKS) != identity


def test_eval_in_workers_writes_episodes_that_verify(run_command):
    write_domain_file(HEADER + TASKS)
    options = ["--domain", "domain.yaml"]
    assert run_command("eval", *options, *"--policy trusting --episodes 12 --workers 2 --out run".split())[0] == 0
    assert len(list(ap.read_episodes("run/episodes.jsonl"))) == 12
    assert run_command("replay", "run/episodes.jsonl", "--verify", *options)[0] == 0
