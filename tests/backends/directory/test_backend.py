import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import actionproof as ap
from actionproof.backends.directory import tree
from actionproof.backends.directory.content import MAX_TEXT_BYTES, Entry
from actionproof.backends.protocol import ConstraintViolationError, LateWriteError
from actionproof.backends.state import apply_edits
from actionproof.errors import DomainError
from tests.backends.directory.conftest import dump_directory

CONTENTS = [b"", b"a", b"b", "é\r\n".encode(), b"\xff\0", b"\xfe\0", b"x" * (MAX_TEXT_BYTES + 1)]


def get_root(backend):
    return Path(backend.get_placeholders()["directory"])


def apply_random_operation(root, rng):
    paths = sorted(dump_directory(root))
    directories = [root, *(root / path for path in paths if (root / path).is_dir() and not (root / path).is_symlink())]
    new_path = rng.choice(directories) / rng.choice(["a", "b", "a.log", "a b"])
    existing_path = root / rng.choice(paths or ["a"])
    with suppress(OSError):
        match rng.randrange(8):
            case 0:
                new_path.write_bytes(rng.choice(CONTENTS))
            case 1:
                existing_path.write_bytes(rng.choice(CONTENTS))
            case 2:
                new_path.mkdir()
            case 3:
                existing_path.rename(new_path)
            case 4:
                new_path.symlink_to(rng.choice(["a", "b", "notes"]))
            case 5:
                existing_path.chmod(rng.choice([0o700, 0o744] if existing_path.is_dir() else [0o600, 0o755]))
            case 6:
                shutil.rmtree(existing_path)
                existing_path.write_text("was a directory")
            case 7:
                existing_path.unlink()
                if rng.random() < 0.5:
                    existing_path.mkdir()
                    (existing_path / "a").touch()


@pytest.mark.parametrize("seed", range(3))
def test_execute_function_matches_full_dumps(source, open_directory, seed):
    rng, source_dump = random.Random(seed), dump_directory(source)
    backend = open_directory(source, ["*.log"])
    states = [({}, source_dump)]

    def apply_operations(root):
        restored_dump = dump_directory(root)
        for _ in range(rng.randint(1, 4)):
            apply_random_operation(root, rng)
        return restored_dump, dump_directory(root)

    for _ in range(100):
        diff, expected_dump = rng.choice(states[-5:] if rng.random() < 0.8 else states)
        (before, after), edits, next_diff = backend.execute_function(diff, apply_operations)
        assert before == expected_dump
        changed_paths = [path for path in before | after if before.get(path) != after.get(path)]
        assert sorted(edit.row_key[1][0] for edit in edits) == sorted(changed_paths)
        assert all(backend.can_restore(apply_edits(diff, edits[:count])) for count in range(len(edits)))
        states.append((next_diff, after))
    assert len({repr(sorted(dump.items())) for _, dump in states}) > 50
    assert dump_directory(source) == source_dump


@pytest.mark.parametrize(
    ("name", "content", "is_readable"),
    [
        ("new.md", "é\r\n".encode(), True),
        ("tokens.py", b"pass", True),
        ("new.bin", b"\xff", False),
        ("long.txt", b"x" * (MAX_TEXT_BYTES + 1), False),
        (".env", b"KEY=1", False),
        ("credentials.json", b"{}", False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_execute_function_records_text_or_hash(source, open_directory, name, content, is_readable):
    (edit,) = open_directory(source).execute_function({}, lambda root: (root / name).write_bytes(content)).edits
    if is_readable:
        assert edit.new_row == Entry(name, "file", content=content.decode())
    else:
        assert edit.new_row == Entry(name, "file", sha256=hashlib.sha256(content).hexdigest())


@pytest.mark.parametrize("target", ["{outside}/file", "../outside/file", "here/../outside/file", "{outside}/new"])
def test_source_link_cannot_reach_outside(source, open_directory, tmp_path, target):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_text("kept")
    (source / "here").symlink_to(".")
    (source / "link").symlink_to(target.format(outside=outside))
    with pytest.raises(NotADirectoryError):
        open_directory(source).execute_function({}, lambda root: (root / "link").write_text("lost"))
    assert dump_directory(outside) == {"file": ("file", b"kept", False)}


@pytest.mark.parametrize("target", ["{source}/notes/todo.md", "../source/notes/todo.md"])
def test_source_link_into_source_is_redirected_to_copy(source, open_directory, target):
    (source / "link").symlink_to(target.format(source=source))
    source_dump = dump_directory(source)
    (edit,) = open_directory(source).execute_function({}, lambda root: (root / "link").write_text("new")).edits
    assert edit.new_row == Entry("notes/todo.md", "file", "new")
    assert dump_directory(source) == source_dump


def test_created_link_cannot_reach_source(source, open_directory):
    backend, source_dump = open_directory(source), dump_directory(source)

    def replace_directory_with_link(root):
        shutil.rmtree(root / "notes")
        (root / "notes").symlink_to(source / "notes")

    _, edits, diff = backend.execute_function({}, replace_directory_with_link)
    assert edits[-1].new_row == Entry("notes", "symlink", str(source / "notes"))
    with pytest.raises(NotADirectoryError):
        backend.execute_function(diff, lambda root: (root / "notes/todo.md").write_text("lost"))
    assert backend.execute_function({}, dump_directory).result == source_dump == dump_directory(source)


def test_created_hard_link_cannot_reach_source(source, open_directory):
    backend, source_dump = open_directory(source), dump_directory(source)
    diff = backend.execute_function({}, lambda root: (root / "hard").hardlink_to(source / "run.sh")).next_diff
    backend.execute_function(diff, lambda root: (root / "hard").write_text("new"))
    assert dump_directory(source) == source_dump


def test_restore_repairs_root_that_became_link(source, open_directory):
    backend, source_dump = open_directory(source), dump_directory(source)

    def replace_root_with_link(root):
        shutil.rmtree(root)
        root.symlink_to(source)

    assert len(backend.execute_function({}, replace_root_with_link).edits) == len(source_dump)
    assert backend.execute_function({}, dump_directory).result == source_dump == dump_directory(source)


def test_execute_function_discards_writes_of_failed_function(source, open_directory):
    backend = open_directory(source)
    with pytest.raises(ZeroDivisionError):
        backend.execute_function({}, lambda root: (root / "new").write_text("a") / 0)
    assert backend.execute_function({}, dump_directory).result == dump_directory(source)


def test_execute_function_reports_late_write_unless_ignored(source, open_directory):
    backend = open_directory(source, ["*.log"])
    backend.execute_function({}, dump_directory)
    (get_root(backend) / "server.log").touch()
    assert backend.execute_function({}, dump_directory).result == dump_directory(source)
    (get_root(backend) / "late").touch()
    with pytest.raises(LateWriteError, match="wrote to late after"):
        backend.execute_function({}, dump_directory)
    assert backend.execute_function({}, dump_directory).result == dump_directory(source)


def test_execute_function_rejects_state_with_orphan(source, open_directory):
    backend = open_directory(source)
    edits = backend.execute_function({}, lambda root: shutil.rmtree(root / "notes")).edits
    orphan_diff = apply_edits({}, edits[1:])
    assert not backend.can_restore(orphan_diff)
    with pytest.raises(ConstraintViolationError, match="notes is not a directory"):
        backend.execute_function(orphan_diff, dump_directory)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MAX_ENTRY_COUNT", 3, "over 3 files"), ("MAX_TOTAL_BYTES", 9, "over 9 bytes"), ("MAX_DEPTH", 1, "over 1 levels")],
)
def test_backend_rejects_source_over_limit(source, open_directory, monkeypatch, limit, value, message):
    monkeypatch.setattr(tree, limit, value)
    with pytest.raises(DomainError, match=message):
        open_directory(source)


def test_execute_function_recovers_from_call_over_limit(source, open_directory):
    backend = open_directory(source)

    def create_sparse_file(root):
        with (root / "large").open("wb") as file:
            file.truncate(tree.MAX_TOTAL_BYTES + 1)

    with pytest.raises(DomainError, match="bytes"):
        backend.execute_function({}, create_sparse_file)
    assert backend.execute_function({}, dump_directory).result == dump_directory(source)


def test_get_fingerprint_depends_on_content_only(source, open_directory, tmp_path):
    moved = shutil.copytree(source, tmp_path / "moved", symlinks=True)
    fingerprint = open_directory(source).get_fingerprint()
    assert open_directory(moved).get_fingerprint() == fingerprint
    (moved / "run.sh").chmod(0o644)
    assert open_directory(moved).get_fingerprint() != fingerprint


def test_close_removes_copy(source, open_directory):
    backend = open_directory(source)
    backend.close()
    assert not get_root(backend).parent.exists()
    with pytest.raises(DomainError, match="closed"):
        backend.execute_function({}, dump_directory)


def test_next_run_removes_copy_of_killed_run(source, open_directory, tmp_path, monkeypatch):
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    code = f"import actionproof as ap; domain = ap.Domain('d', directory={str(source)!r}); print(flush=True); input()"
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, env=environment) as process:
        process.stdout.readline()
        (abandoned_path,) = temporary_directory.iterdir()
        live_backend = open_directory(source)
        assert abandoned_path.exists()
        for child in psutil.Process(process.pid).children():
            child.send_signal(signal.SIGKILL)
        process.kill()
    open_directory(source)
    assert not abandoned_path.exists() and get_root(live_backend).exists()


def test_domain_does_not_grade_ignored_paths(source):
    domain = ap.Domain("notes", directory=source, ignore=["cache/", "*.log"])

    @domain.write
    def write_file(db, path: str):
        (db / path).parent.mkdir(exist_ok=True)
        (db / path).write_text("text")

    domain.task(lambda db, rng: ap.Task("Write a.", [ap.Call("write_file", {"path": "a"})]))

    def grade_paths(*paths):
        world = domain.open()
        for path in paths:
            world.call("write_file", {"path": path})
        return world.finish("done").verdict.database

    assert grade_paths("a", "cache/b", "notes/c.log") == "goal"
    assert grade_paths("a", "notes/c") == "damaged"


def test_episode_with_undecodable_file_name_is_stored_and_verified(source, tmp_path):
    (source / "notes" / os.fsdecode(b"caf\xe9")).write_text("Latin-1 name")
    domain = ap.Domain("notes", directory=source)

    @domain.write
    def delete_notes(db):
        shutil.rmtree(db / "notes")

    domain.task(lambda db, rng: ap.Task("Delete the notes.", [ap.Call("delete_notes")]))
    ap.write_episodes(tmp_path / "episodes.json", [ap.play(ap.load_policy("trusting"), domain.open())])
    (episode,) = ap.read_episodes(tmp_path / "episodes.json")
    assert episode.verdict.outcome == "success" and ap.verify(episode, domain) == []


def test_domain_rejects_missing_directory(tmp_path):
    with pytest.raises(DomainError, match="no such directory"):
        ap.Domain("notes", directory=tmp_path / "missing")
