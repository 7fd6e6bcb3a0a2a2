"""The texts of `--against`: a local file or directory, or a data set on Hugging Face."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from actionproof.audit.environments.access import MissingCredentialError
from actionproof.audit.environments.records import truncate_line
from actionproof.audit.texts import parse_json_documents
from actionproof.errors import InputError, format_exception

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".txt")
MAX_BYTES = 2**30
MAX_TEXTS = 2_000_000
_HUB_DATASET = re.compile(
    r"(?:(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/datasets/|hf://datasets/)?"
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?::(?P<directory>.+)|/(?:blob|resolve|tree)/(?P<revision>[^/]+)/?(?P<path>[^?]*).*|/viewer.*|/)?"
)


def read_corpus(source: str) -> tuple[str, list[str]]:
    """Read one value of `--against`.

    Args:
        source: A path, or the name or URL of a Hugging Face data set.

    Returns:
        A name without a local path, and each distinct text of any column.

    Raises:
        InputError: If `source` is missing, unreadable, empty, or over `MAX_BYTES` or `MAX_TEXTS`.
        MissingCredentialError: If it needs a valid `HF_TOKEN`.
    """
    path = Path(source).expanduser()
    if path.exists():
        name = path.resolve().name
        files = (
            [file for file in sorted(path.rglob("*")) if file.suffix.lower() in SUFFIXES] if path.is_dir() else [path]
        )
        _validate_size(source, sum(file.stat().st_size for file in files))
    elif (match := _HUB_DATASET.fullmatch(source.strip())) and not match["repo"].lower().endswith(SUFFIXES):
        name = match["repo"]
        files = _download_dataset(name, unquote(match["directory"] or match["path"] or ""), match["revision"])
    else:
        raise InputError(f"--against {source}: no such file, and not a Hugging Face data set such as openai/gsm8k")
    texts: dict[str, None] = {}
    for file in files:
        try:
            for text in _extract_texts(_read_records(file)):
                texts[text] = None
                if len(texts) > MAX_TEXTS:
                    raise InputError(f"--against {source} has over {MAX_TEXTS:,} texts; name a part of it")
        except (ValueError, csv.Error, RecursionError) as error:
            raise InputError(
                f"--against {source}: cannot read {file.name}: {truncate_line(format_exception(error))}"
            ) from error
    if not texts:
        raise InputError(f"--against {source} holds no text in a file of type {', '.join(SUFFIXES)}")
    return name, list(texts)


def _validate_size(source: str, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(
            f"--against {source} is over {MAX_BYTES >> 30} GiB; name a part, as a file or as NAME:DIRECTORY"
        )


def _download_dataset(repo: str, subdirectory: str, revision: str | None) -> list[Path]:
    from huggingface_hub import HfApi, errors

    api = HfApi(endpoint=os.environ.get("HF_ENDPOINT"))
    try:
        info = api.dataset_info(repo, revision=revision, files_metadata=True)
        data_files = [
            file
            for file in info.siblings or []
            if (name := PurePosixPath(file.rfilename)).suffix.lower() in SUFFIXES
            and name.is_relative_to(subdirectory or ".")
        ]
        _validate_size(repo, sum(file.size or 0 for file in data_files))
        return [
            Path(api.hf_hub_download(repo, file.rfilename, repo_type="dataset", revision=info.sha))
            for file in data_files
        ]
    except errors.GatedRepoError as error:
        raise MissingCredentialError("HF_TOKEN", f"{repo} is gated; accept its terms on its page") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(f"--against {repo}: no such file or data set; if it is private, set HF_TOKEN") from error
    except InputError:
        raise
    except Exception as error:
        if getattr(getattr(error, "response", None), "status_code", None) == 401:
            raise MissingCredentialError("HF_TOKEN", f"Hugging Face answered 401 for {repo}") from error
        raise InputError(
            f"--against {repo} could not be downloaded: {truncate_line(format_exception(error))}"
        ) from error


def _read_records(file: Path) -> Iterator[object]:
    suffix = file.suffix.lower()
    if suffix == ".parquet":
        from pyarrow.parquet import ParquetFile

        yield from (batch.to_pylist() for batch in ParquetFile(file).iter_batches(1024))
        return
    if suffix not in SUFFIXES:
        raise ValueError(f"its type must be one of {', '.join(SUFFIXES)}")
    content = file.read_bytes()
    text = content.decode(json.detect_encoding(content))
    if suffix == ".txt":
        yield text.splitlines()
    elif suffix in (".csv", ".tsv"):
        csv.field_size_limit(MAX_BYTES)
        first_lines = text[:100_000].splitlines()[:20]
        default_separator = "\t" if suffix == ".tsv" else ","
        separator = max(
            ",;\t|",
            key=lambda candidate: (sum(candidate in line for line in first_lines), candidate == default_separator),
        )
        yield from csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    else:
        yield from parse_json_documents(text)


def _extract_texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        if value.strip():
            yield value
    elif isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _extract_texts(item)
