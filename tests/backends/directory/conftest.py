import os
import stat
from contextlib import ExitStack, closing

import pytest

from actionproof.backends.directory.backend import DirectoryBackend


def dump_directory(root):
    """Return each path below `root` with its full content, independently of the backend's own scan."""
    dump = {}
    for parent, directory_names, file_names in root.walk():
        for name in [*directory_names, *file_names]:
            path = parent / name
            if path.is_symlink():
                dump[str(path.relative_to(root))] = ("symlink", os.readlink(path))
            elif path.is_dir():
                dump[str(path.relative_to(root))] = ("directory",)
            else:
                dump[str(path.relative_to(root))] = (
                    "file",
                    path.read_bytes(),
                    bool(path.stat().st_mode & stat.S_IXUSR),
                )
    return dump


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    (source / "notes").mkdir(parents=True)
    (source / "empty").mkdir()
    (source / "notes/todo.md").write_bytes("- café\r\n".encode())
    (source / "logo.png").write_bytes(b"\x89PNG\0")
    (source / "run.sh").write_text("#!/bin/sh\n")
    (source / "run.sh").chmod(0o755)
    (source / "latest").symlink_to("notes/todo.md")
    return source


@pytest.fixture
def open_directory():
    with ExitStack() as stack:
        yield lambda source, ignore=(): stack.enter_context(closing(DirectoryBackend(source, ignore)))
