"""`RunDirectory`, `RerunOptions` and atomic writes."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from actionproof.errors import InputError
from actionproof.runtime.files import write_text
from actionproof.runtime.run_directory import RerunOptions, RunDirectory


def test_run_directory_refuses_second_run_until_first_exits(tmp_path):
    second = RunDirectory(tmp_path / "out", "sweep")
    with RunDirectory(tmp_path / "out", "sweep"), pytest.raises(InputError, match="another sweep is running"), second:
        pass
    with second:
        pass
    assert list(second.path.iterdir()) == []


def test_run_directory_excludes_waiting_runs_from_each_other(tmp_path):
    counter_path = tmp_path / "counter"
    counter_path.write_text("0")

    def increment_counter(_):
        with RunDirectory(tmp_path, "sweep", lock_timeout_seconds=60):
            counter_path.write_text(str(int(counter_path.read_text()) + 1))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(increment_counter, range(200)))
    assert counter_path.read_text() == "200"


def test_run_directory_removes_only_its_own_temporary_files(tmp_path):
    for name in (".report[1].json.7.tmp", ".notes.txt.7.tmp"):
        (tmp_path / name).touch()
    with RunDirectory(tmp_path, "audit", ["report[1].json"]):
        assert [path.name for path in tmp_path.glob(".*.tmp")] == [".notes.txt.7.tmp"]


def test_run_directory_rejects_file():
    with pytest.raises(InputError, match="is a file"), RunDirectory(__file__, "sweep"):
        pass


def test_write_text_keeps_old_content_when_chunks_raise(tmp_path):
    def generate_chunks():
        yield "new"
        raise ValueError

    write_text(path := tmp_path / "file", "old")
    with pytest.raises(ValueError):
        write_text(path, generate_chunks())
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_rerun_options_reject_both_flags():
    with pytest.raises(InputError, match="--resume and --overwrite"):
        RerunOptions(resume=True, overwrite=True)


def test_check_finished_run_refuses_only_opaque_inputs_without_flag():
    RerunOptions().check_finished_run(Path("out"), [])
    RerunOptions(resume=True).check_finished_run(Path("out"), ["the agent"])
    RerunOptions(overwrite=True).check_finished_run(Path("out"), ["the agent"])
    with pytest.raises(InputError, match=r"the agent may have changed.*--resume.*--overwrite"):
        RerunOptions().check_finished_run(Path("out"), ["the agent"])
