"""Run a trace audit over files, and write its JSON and its report."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from actionproof.audit.traces.auditor import TraceAuditor
from actionproof.audit.traces.report import ExampleCollector, render_report_html
from actionproof.audit.traces.sources import read_transcripts
from actionproof.episodes.files import serialize_json
from actionproof.errors import InputError
from actionproof.runtime.files import write_text
from actionproof.runtime.run_directory import RunDirectory

JSON_FILE = "audit.json"
REPORT_FILE = "report.html"
_JSON_PREFIX = b'{"audit": "traces"'


@dataclass
class TraceAudit:
    """A finished audit. Its findings are in a temporary file, with one JSON object on each line."""

    auditor: TraceAuditor
    collector: ExampleCollector
    findings_file: IO[str]

    def generate_json(self) -> Iterator[str]:
        """Yield the JSON document in chunks: the summary, and every finding."""
        yield json.dumps(self.auditor.build_summary()).removesuffix("}") + ', "findings": ['
        self.findings_file.seek(0)
        for line_index, line in enumerate(self.findings_file):
            yield ("," if line_index else "") + "\n" + line.removesuffix("\n")
        yield "\n]}\n"


@contextmanager
def audit_traces(
    paths: Iterable[str | os.PathLike[str]], write_patterns: Sequence[str] = (), output_directory: Path | None = None
) -> Iterator[TraceAudit]:
    """Audit every conversation in `paths`. The result's findings can be read until the context exits.

    Args:
        paths: Logs, episode files, or directories of them.
        write_patterns: Globs of the write tools' names. If there are none, the write tools are inferred.
        output_directory: Receives audit.json and report.html, after every file has been read without error.

    Raises:
        InputError: If a file is invalid, or `output_directory` is unwritable or holds another command's output.
    """
    if output_directory:
        output_directory = output_directory.expanduser()
        _validate_output_directory(output_directory)
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n") as findings_file:
        collector = ExampleCollector(renders_html=output_directory is not None)
        audit = TraceAudit(TraceAuditor(write_patterns), collector, findings_file)
        for episode_index, transcript in enumerate(read_transcripts(paths)):
            for finding in audit.auditor.audit_transcript(transcript):
                collector.add_finding(finding, transcript)
                record = {
                    "episode_index": episode_index,
                    "step_index": finding.step_index,
                    "kind": finding.kind,
                    "tool": finding.tool,
                    "message": finding.message,
                    "file": transcript.source.file,
                    "episode_number": transcript.source.number,
                    "task": transcript.task,
                }
                findings_file.write(serialize_json(record) + "\n")
        if output_directory:
            with RunDirectory(output_directory, "audit", (JSON_FILE, REPORT_FILE)):
                _validate_output_directory(output_directory)
                write_text(output_directory / JSON_FILE, audit.generate_json())
                write_text(output_directory / REPORT_FILE, render_report_html(audit.auditor, collector))
        yield audit


def _validate_output_directory(output_directory: Path) -> None:
    """Only an earlier trace audit may be replaced."""
    if output_directory.is_file():
        raise InputError(f"--out needs a directory, and {output_directory} is a file")
    json_path = output_directory / JSON_FILE
    if json_path.is_file():
        with json_path.open("rb") as file:
            if file.read(len(_JSON_PREFIX)) == _JSON_PREFIX:
                return
    for name in (JSON_FILE, REPORT_FILE):
        if (output_directory / name).exists():
            raise InputError(f"{output_directory} already has another {name}; choose another --out")
