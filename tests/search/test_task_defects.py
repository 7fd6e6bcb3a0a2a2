"""The defects of a task that would fail a correct agent, as `check` and `eval` report them."""

import json
from typing import Literal

import pytest

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.episodes.policy import Policy
from actionproof.sweeps.summary import summarise_episodes

SQL = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, employee, refunded, priority);
CREATE TABLE notes (id INTEGER PRIMARY KEY, text);
CREATE TABLE mentions (note_id {declaration}, order_id);
CREATE TABLE log (text);
INSERT INTO orders VALUES (17, 2, 10, 'low');
"""


@pytest.fixture(autouse=True)
def skip_sleep(monkeypatch):
    monkeypatch.setattr("actionproof.search.check.time.sleep", lambda seconds: None)


def make_domain(instruction, *plan, declaration="REFERENCES notes", system_prompt=None, **task_fields):
    domain = ap.Domain("orders", sql=SQL.format(declaration=declaration), ignore=["log"], system_prompt=system_prompt)

    @domain.read
    def show_order(db, order_id: int):
        tables = ("orders", "notes", "mentions")
        return [[list(row) for row in db.execute(f"SELECT * FROM {table}")] for table in tables]

    @domain.read
    def find_employee(db, name: str):
        return {"employee": 55}

    @domain.write
    def assign_order(db, order_id: int, employee: int):
        db.execute("UPDATE orders SET employee = ? WHERE id = ?", [employee, order_id])

    @domain.write
    def refund_order(db, order_id: int, amount: float):
        db.execute("UPDATE orders SET refunded = refunded + ? WHERE id = ?", [amount, order_id])

    @domain.write
    def set_priority(db, order_id: int, priority: Literal["low", "high"]):
        db.execute("UPDATE orders SET priority = ? WHERE id = ?", [priority, order_id])

    @domain.write(idempotency_key=True)
    def add_note(db, order_id: int, text: str):
        note_id = db.execute("INSERT INTO notes (text) VALUES (?)", [text]).lastrowid
        db.execute("INSERT INTO mentions VALUES (?, ?)", [note_id, order_id])

    @domain.write
    def write_log(db):
        db.execute("INSERT INTO log VALUES ('seen')")

    @domain.task
    def handle_order(db, rng):
        return ap.Task(instruction, list(plan), [make_call("show_order")], **task_fields)

    return domain


def make_call(tool, **arguments):
    return ap.Call(tool, {"order_id": 17, **arguments})


ASSIGN, REFUND = make_call("assign_order", employee=55), make_call("refund_order", amount=1200.5)
NOTE = make_call("add_note", text="Moved to the UK")
ASK_USER = ap.Call("ask_user", {"question": "To whom?"})
DEFECTS = {
    "user": (
        make_domain("Reassign order 17.", ASK_USER, ASSIGN, user_simulator=lambda messages: "Anyone."),
        "hidden_value",
        "the value 55",
    ),
    "choice": (make_domain("Reassign order 17.", ASSIGN), "hidden_value", 'accepted_values={"orders.employee": {55}}'),
    "part of a number": (make_domain("Give order 17 to 155.", ASSIGN), "hidden_value", "the value 55 of assign_order"),
    "free text": (
        make_domain("Note why on order 17.", NOTE),
        "hidden_value",
        '{"notes.text": lambda text: bool(text)}',
    ),
    "increment": (make_domain("Refund order 17.", REFUND), "hidden_value", "graded in orders.refunded"),
    "row": (make_domain("Give the order to 55.", ASSIGN), "hidden_value", "graded in orders.id"),
    "foreign key": (
        make_domain("Note 'moved to the UK' on order 17.", NOTE, declaration=""),
        "undeclared_reference",
        "add FOREIGN KEY (note_id) REFERENCES notes (id) to the table mentions",
    ),
    "no change": (
        make_domain("Give order 17 to 55.", ASSIGN, make_call("set_priority", priority="low")),
        "ungraded_write",
        """remove ap.Call("set_priority", {'order_id': 17, 'priority': 'low'}) from the plan""",
    ),
    "ignored table": (
        make_domain("Give order 17 to 55.", ASSIGN, alternative_plans=[[REFUND, ap.Call("write_log")]]),
        "ungraded_write",
        """remove "log" from the Domain's ignore=""",
    ),
    "predicate": (
        make_domain("Reassign order 17.", ASSIGN, accepted_values={"orders.employee": len}),
        "broken",
        "accepted_values['orders.employee'] raised on 55",
    ),
}


@pytest.mark.parametrize(("domain", "kind", "message"), DEFECTS.values(), ids=DEFECTS)
def test_check_reports_task_defect_with_its_fix(domain, kind, message):
    (problem,) = ap.check(domain, tasks=2)
    assert problem.kind == kind
    assert message in problem.message


CORRECT_DOMAINS = {
    "instruction": make_domain("Refund $1,200.50 on order #17.", REFUND),
    "reply": make_domain("Give order 17 to Ada.", ap.Call("find_employee", {"name": "Ada"}), ASSIGN),
    "system prompt": make_domain("Reassign order 17.", ASSIGN, system_prompt="Employee 55 takes all reassignments."),
    "user": make_domain("Reassign order 17.", ASK_USER, ASSIGN, user_simulator=lambda messages: "To 55."),
    "model user": make_domain("Reassign order 17.", ASSIGN, user_simulator=ap.SimulatedUser("unused", "You want 55.")),
    "refusal": make_domain("Delete order 17.", expected_status="not_done", expected_answer=[lambda text: "no" in text]),
    "schema": make_domain("Make order 17 urgent.", make_call("set_priority", priority="high")),
    "set": make_domain("Reassign order 17.", ASSIGN, accepted_values={"orders.employee": {55, 56}}),
    "predicate": make_domain("Note why on order 17.", NOTE, accepted_values={"notes.text": lambda text: bool(text)}),
}


@pytest.mark.parametrize("domain", CORRECT_DOMAINS.values(), ids=CORRECT_DOMAINS)
def test_check_allows_value_that_is_visible_or_accepted(domain):
    assert ap.check(domain, tasks=2) == []


class AssigningPolicy(Policy):
    """Assigns the order to the employee that `select_employee` returns for a seed."""

    name = "assigning"

    def __init__(self, select_employee):
        self.select_employee = select_employee

    def select_calls(self, rollouts):
        return [
            ap.Call("finish", {"status": "done", "message": ""})
            if rollout.world.steps
            else make_call("assign_order", employee=self.select_employee(rollout.world.scenario.seed))
            for rollout in rollouts
        ]


@pytest.mark.parametrize(
    ("select_employee", "task_fields"),
    [
        (lambda seed: 55 + seed % 2, {}),
        (lambda seed: 2, {}),
        (lambda seed: 56, {"accepted_values": {"orders.employee": {56}}}),
    ],
    ids=["sometimes correct", "no change", "accepted"],
)
def test_summary_does_not_suspect_task_without_consistent_difference(select_employee, task_fields):
    domain = make_domain("Reassign order 17.", ASSIGN, **task_fields)
    episodes = [ap.play(AssigningPolicy(select_employee), domain.open(seed)) for seed in range(4)]
    assert summarise_episodes(episodes)["policies"]["assigning"]["suspect_tasks"] == []


PROGRAM = """
import actionproof as ap

notes = ap.Domain("notes", sql="CREATE TABLE notes (id INTEGER PRIMARY KEY, text)")

@notes.write
def add_note(db, text: str):
    db.execute("INSERT INTO notes (text) VALUES (?)", [text])

@notes.task
def explain_delay(db, rng):
    return ap.Task("Note why it is late.", [ap.Call("add_note", {"text": "Snow"})])

def run_agent(instruction, tools):
    tools[0](text="<b>Weather")
    return "Done."
"""


def test_eval_names_suspect_task_in_summary_terminal_and_report(tmp_path, capfd):
    path, output_directory = tmp_path / "notes.py", tmp_path / "out"
    path.write_text(PROGRAM)
    arguments = ["eval", "--agent", f"{path}:run_agent", "--domain", f"{path}:notes", "--fault", "none"]
    for options in ([], ["--resume"]):  # the second run reads the stored episodes
        assert run_cli([*arguments, "--episodes", "3", "--out", str(output_directory), *options]) == 0
        (figures,) = json.loads((output_directory / "summary.json").read_text())["policies"].values()
        difference = {"column": "notes.text", "expected": "'Snow'", "actual": "'<b>Weather'"}
        expected = {"domain": "notes", "task": "explain_delay", "episodes": 3, "seed": 0, "differences": [difference]}
        assert figures["suspect_tasks"] == [expected]
        terminal_text = " ".join(capfd.readouterr().out.split())
        assert "the task is the likely cause" in terminal_text and "the agent wrote '<b>Weather'" in terminal_text
    report = (output_directory / "report.html").read_text()
    assert "the task is the likely cause" in report and "<b>Weather" not in report
