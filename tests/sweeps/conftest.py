import json

import pytest

from actionproof.cli import run_cli

LAMPS = '''
import actionproof as ap

lamps = ap.Domain("lamps", sql="CREATE TABLE lamps (id INTEGER PRIMARY KEY, level); INSERT INTO lamps VALUES (1, 0)")

@lamps.read
def look(db) -> int:
    """The lamp's level."""
    return db.execute("SELECT level FROM lamps").fetchone()[0]

@lamps.write
def dim(db, level: int) -> None:
    """Set the lamp's level."""
    print("a tool that prints")
    db.execute("UPDATE lamps SET level = ?", (level,))

@lamps.task
def set_level(db, rng):
    level = rng.randint(1, 99)
    return ap.Task(f"Set the lamp to {level}", [ap.Call("dim", {"level": level})], [ap.Call("look")])
'''


@pytest.fixture
def lamps(tmp_path):
    """A user's domain whose write changes one row, so that `partial` never fires."""
    (tmp_path / "lamps.py").write_text(LAMPS)
    return f"{tmp_path / 'lamps.py'}:lamps"


@pytest.fixture
def run_eval(capfd):
    """Run `actionproof eval --json`. Gives the exit code, the document and stderr."""

    def run_eval_command(*arguments):
        code = run_cli(["eval", "--json", *map(str, arguments)])
        out, err = capfd.readouterr()
        return code, json.loads(out) if out else None, err

    return run_eval_command
