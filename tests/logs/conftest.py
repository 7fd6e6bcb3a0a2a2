import json
import os
from pathlib import Path

import pytest

import actionproof as ap
from actionproof.connect.logs import import_logs


@pytest.fixture
def import_documents(tmp_path):
    """Import some documents as JSON Lines, and read the episodes back."""

    def import_and_read(*documents):
        (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, documents)))
        import_logs([tmp_path / "log.jsonl"], tmp_path / "out")
        return list(ap.read_episodes(tmp_path / "out"))

    return import_and_read


@pytest.fixture(scope="session")
def data_directory():
    directory = Path(os.environ.get("ACTIONPROOF_DATA", "no data"))
    if not (directory / "tau-bench").is_dir():
        pytest.skip("ACTIONPROOF_DATA has no tau-bench directory")
    return directory
