"""The output directory of an audit of judges: the cached answers, which judges have finished, and the reports."""

import itertools
import json
from collections.abc import Sequence
from contextlib import suppress

from pydantic import TypeAdapter

from actionproof.audit.judges.judge import Judge
from actionproof.audit.judges.render import render_report_page
from actionproof.audit.judges.report import AuditReport, read_report, write_report
from actionproof.audit.judges.runner import serialize_identity
from actionproof.errors import InputError
from actionproof.runtime.files import write_text
from actionproof.runtime.result_cache import make_cache_key
from actionproof.runtime.run_directory import RerunOptions, RunDirectory

ANSWERS_FILE = "answers.jsonl"
REPORT_FILE = "audit.json"
HTML_REPORT_FILE = "audit.html"
STATUS_FILE = ".status.json"  # maps the hash of a judge's identity to whether its last run finished


class AuditDirectory(RunDirectory):
    """The directory `--out`. Call its methods only while it is entered, which holds its lock."""

    def __init__(self, path: str) -> None:
        super().__init__(path, "audit", (REPORT_FILE, HTML_REPORT_FILE, STATUS_FILE), lock_name=".audit.lock")
        self.answers_path = self.path / ANSWERS_FILE

    def begin_run(self, judges: Sequence[Judge], rerun: RerunOptions) -> None:
        """Apply `rerun` to the cached answers, and mark the run of `judges` as unfinished.

        Raises:
            InputError: If an opaque judge has finished a run here, and `rerun` has neither option set.
        """
        if rerun.overwrite:
            self.answers_path.unlink(missing_ok=True)
        status = self._read_status()
        finished_opaque_judges = [
            f"the judge {judge.name}"
            for judge in judges
            if judge.is_opaque and judge.identity and status.get(_hash_identity(judge), status.get(judge.name))
        ]
        rerun.check_finished_run(self.path, finished_opaque_judges)
        self._write_status(status, judges, is_finished=False)

    def finish_run(self, judges: Sequence[Judge]) -> None:
        """Mark the run of `judges` as finished."""
        self._write_status(self._read_status(), judges, is_finished=True)

    def save_report(self, report: AuditReport) -> None:
        """Write `report` as JSON and as HTML. A previous report with other results is kept as `audit-N`."""
        if not self._holds_same_results(report):
            self._archive_report()
        write_report(report, self.path / REPORT_FILE)
        write_text(self.path / HTML_REPORT_FILE, render_report_page(report))

    def _read_status(self) -> dict[str, bool]:
        """Without a readable status file, the judges of the stored report count as finished, by their names."""
        if not self.answers_path.exists():
            return {}
        with suppress(OSError, ValueError):
            return TypeAdapter(dict[str, bool]).validate_json((self.path / STATUS_FILE).read_bytes())
        with suppress(InputError):
            return {row.name: True for row in read_report(self.path / REPORT_FILE).judges}
        return {}

    def _write_status(self, status: dict[str, bool], judges: Sequence[Judge], is_finished: bool) -> None:
        updates = {_hash_identity(judge): is_finished for judge in judges if judge.identity}
        write_text(self.path / STATUS_FILE, json.dumps(status | updates) + "\n")

    def _holds_same_results(self, report: AuditReport) -> bool:
        try:
            stored_report = read_report(self.path / REPORT_FILE)
        except InputError:
            return False
        return stored_report.model_copy(update={"asked": report.asked, "reused": report.reused}) == report

    def _archive_report(self) -> None:
        stems = (f"audit-{number}" for number in itertools.count(1))
        unused_stem = next(stem for stem in stems if not any(self.path.glob(f"{stem}.*")))
        for path in (self.path / REPORT_FILE, self.path / HTML_REPORT_FILE):
            if path.exists():
                path.rename(path.with_stem(unused_stem))


def _hash_identity(judge: Judge) -> str:
    return make_cache_key(serialize_identity(judge))
