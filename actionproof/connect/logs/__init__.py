"""Convert other tools' logs to a directory of episodes with a report."""

import itertools
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from actionproof.connect.logs.formats import list_log_files, read_log
from actionproof.episodes.documents import MAX_DOCUMENT_BYTES
from actionproof.episodes.files import get_type_adapter, serialize_json
from actionproof.errors import InputError
from actionproof.records.imported import Imported
from actionproof.render.imported import ImportGroup
from actionproof.render.report import render_import_report_html
from actionproof.runtime.files import make_write_error, write_text
from actionproof.runtime.run_directory import RunDirectory
from actionproof.sweeps.directory import EPISODES_FILE, REPORT_FILE


def import_logs(paths: Iterable[str | os.PathLike[str]], output_directory: str | os.PathLike[str]) -> list[ImportGroup]:
    """Write `episodes.jsonl` and `report.html`, after every log has been read without error.

    Args:
        paths: Log files, or directories of them.
        output_directory: Created if missing.

    Returns:
        The episode counts, grouped as the report groups them.

    Raises:
        InputError: If a log is invalid, or `output_directory` is unwritable or holds different episodes.
    """
    files = {file.resolve(): file for path in paths for file in list_log_files(Path(path).expanduser())}
    output_directory = Path(output_directory).expanduser()
    existing_ancestor = next(
        directory for directory in (output_directory, *output_directory.absolute().parents) if directory.exists()
    )
    if not existing_ancestor.is_dir():
        raise InputError(f"--out needs a directory, and {existing_ancestor} is a file")
    try:
        with tempfile.TemporaryFile(dir=existing_ancestor) as spool:  # unnamed, so a killed process leaves no file
            groups = _spool_episodes(files.values(), spool)
            with RunDirectory(output_directory, "import or sweep", (EPISODES_FILE, REPORT_FILE)):
                _write_output(spool, groups, output_directory)
    except OSError as error:
        raise make_write_error(output_directory, error) from error
    return groups


def _spool_episodes(files: Iterable[Path], spool: BinaryIO) -> list[ImportGroup]:
    groups: dict[str, ImportGroup] = {}
    for file in files:
        for episode in read_log(file):
            if len(line := f"{serialize_json(episode)}\n".encode()) > MAX_DOCUMENT_BYTES:
                raise InputError(f"{file}, episode {episode.source.number} is over {MAX_DOCUMENT_BYTES >> 20} MiB")
            title = ImportGroup.format_title(episode)
            groups.setdefault(title, ImportGroup(title)).add_episode(episode, spool.tell())
            spool.write(line)
    return list(groups.values())


def _write_output(spool: BinaryIO, groups: list[ImportGroup], output_directory: Path) -> None:
    """Write the episodes and the report. Existing files are accepted only if the episodes are identical."""

    def read_episode(byte_offset: int) -> Imported:
        spool.seek(byte_offset)
        return get_type_adapter(Imported).validate_json(spool.readline())

    spool.seek(0)
    if (output_directory / EPISODES_FILE).exists():
        with open(output_directory / EPISODES_FILE, "rb") as existing_file:
            if any(
                new_line != existing_line for new_line, existing_line in itertools.zip_longest(spool, existing_file)
            ):
                raise InputError(f"{output_directory} already has another {EPISODES_FILE}; choose another --out")
    elif (output_directory / REPORT_FILE).exists():
        raise InputError(f"{output_directory} already has another {REPORT_FILE}; choose another --out")
    else:
        write_text(output_directory / EPISODES_FILE, map(bytes.decode, spool))
    write_text(output_directory / REPORT_FILE, render_import_report_html(groups, read_episode))
