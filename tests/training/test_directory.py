import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import actionproof as ap
from actionproof.cli import run_cli
from actionproof.training.directory import TrainingDirectory

SETTINGS = {"updates": 50}
STORED_ADAPTERS = Path(__file__).parent / "stored"  # one per release: one update, at rank 1 to keep the files small


def write_checkpoint(path):
    with TrainingDirectory(path, SETTINGS) as directory:
        assert directory.start_or_resume() is None
        directory.record.update = 25
        directory.save_checkpoint(weights=torch.ones(1))


@contextmanager
def limit_file_size(byte_count):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def test_train_does_not_overwrite_unrelated_files(tmp_path, capsys):
    (tmp_path / "README.md").write_text("unrelated")
    assert run_cli(["train", "--reward", "state", "--out", str(tmp_path)]) == 2
    assert "contains other files" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("README.md", "unrelated")]


def test_training_directory_rejects_concurrent_run(tmp_path):
    with TrainingDirectory(tmp_path, SETTINGS), pytest.raises(ap.InputError, match="another training"):
        write_checkpoint(tmp_path)


def test_training_directory_enforces_settings_only_after_first_checkpoint(tmp_path):
    (tmp_path / ".training.json.7.tmp").write_text("{")  # left by a process that was killed during a write
    with TrainingDirectory(tmp_path, {"updates": 1}) as directory:
        directory.start_or_resume()
    write_checkpoint(tmp_path)
    with pytest.raises(ap.InputError, match="updates=50"), TrainingDirectory(tmp_path, {"updates": 1}):
        pass


def test_save_checkpoint_preserves_previous_checkpoint_on_write_error(tmp_path):
    write_checkpoint(tmp_path)
    with (
        TrainingDirectory(tmp_path, SETTINGS) as directory,
        pytest.raises(ap.InputError, match=r"cannot write .*checkpoint"),
        limit_file_size(2**22),
    ):
        directory.save_checkpoint(weights=torch.ones(2**21))
    with TrainingDirectory(tmp_path, SETTINGS) as directory:
        assert directory.start_or_resume()["weights"].tolist() == [1]
        assert directory.record.update == 25


def test_start_or_resume_reports_corrupt_checkpoint(tmp_path):
    write_checkpoint(tmp_path)
    checkpoint_path = tmp_path / "checkpoint.pt"
    checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:200])
    with (
        TrainingDirectory(tmp_path, SETTINGS) as directory,
        pytest.raises(ap.InputError, match="is corrupt; delete it"),
    ):
        directory.start_or_resume()


@pytest.mark.parametrize("stored_directory", sorted(STORED_ADAPTERS.iterdir()), ids=lambda path: path.name)
def test_stored_adapter_of_each_release_loads_unchanged(stored_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("actionproof.models.engine.MAX_CALL_TOKENS", 8)
    adapter_directory = shutil.copytree(stored_directory, tmp_path / "adapter")
    command = ["train", "--reward", "ack", "--domain", "shop", "--updates", "1", "--out", str(adapter_directory)]
    assert run_cli(command) == 0
    for stored_file in stored_directory.iterdir():
        assert (adapter_directory / stored_file.name).read_bytes() == stored_file.read_bytes()
    policy = ap.load_policy("base", adapter=str(adapter_directory))
    episode = ap.play(policy, ap.load_domain("shop").open(0, max_calls=1))
    assert episode.policy == "base+adapter"
    assert episode.usage.output_tokens > 0
