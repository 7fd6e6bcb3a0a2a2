"""Parse a log that a visitor uploaded for a trace audit."""

import tempfile
import zipfile
from pathlib import Path

from actionproof.app.uploads import MAX_BYTES, Upload
from actionproof.episodes.files import serialize_json
from actionproof.errors import InputError
from actionproof.records.imported import EpisodeRecord

_ZIP_SIGNATURE = b"PK\x03\x04"
_MAX_ERROR_CHARS = 400
_SIZE_ERROR = f"the log expands to over {MAX_BYTES >> 20} MiB; run `actionproof audit traces` on it instead"


def parse_log_upload(content: bytes) -> Upload:
    """Return the conversations in any file that `audit traces` reads.

    Raises:
        InputError: If `content` is no such file, or it or its conversations expand to over `MAX_BYTES`.
    """
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "upload.eval" if content.startswith(_ZIP_SIGNATURE) else "upload")
        try:
            path.write_bytes(content)
            if path.suffix:
                _validate_archive_size(path)
            return _read_within_size_limit(path)
        except OSError as error:
            raise InputError(f"the server cannot read uploads now: {error.strerror}") from error
        except (InputError, zipfile.BadZipFile, NotImplementedError) as error:
            raise InputError(str(error).replace(str(path), "the file")[:_MAX_ERROR_CHARS]) from error


def _validate_archive_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(_SIZE_ERROR)


def _read_within_size_limit(path: Path) -> Upload:
    from actionproof.audit.traces.sources import read_transcripts  # builds the models of every format

    transcripts: list[EpisodeRecord] = []
    byte_count = 0
    for transcript in read_transcripts([path]):
        byte_count += len(serialize_json(transcript))
        if byte_count > MAX_BYTES:
            raise InputError(_SIZE_ERROR)
        transcripts.append(transcript)
    return Upload(transcripts, byte_count)
