"""A trace audit in a browser: in the Audits tab, and in its own report."""

import io
import json
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from actionproof.app.log_uploads import parse_log_upload
from actionproof.app.uploads import MAX_BYTES
from actionproof.audit.traces.run import audit_traces
from actionproof.errors import InputError

INSPECT_SAMPLE = Path(__file__).parents[1] / "logs" / "samples" / "inspect.eval"
MARKUP = "</template></script><img src=x onerror=alert(1)>"


def test_traces_view_audits_uploaded_log(page):
    page.goto("?tab=audits&view=traces")
    expect(page.locator("#ap-source")).to_contain_text("Recordings")
    page.set_input_files("#ap-upload", INSPECT_SAMPLE)
    expect(page.locator("#ap-page")).to_contain_text("1 of 1 conversation has an error.")
    page.click("#ap-kind-claim_after_error")
    expect(page.locator(".ap-flagged")).to_contain_text("Claim after an error: refund_order replied")
    page.fill("#ap-write_tools", "cancel_*")
    page.press("#ap-write_tools", "Enter")
    expect(page.locator("#ap-kind-claim_without_write small")).to_have_text("1")


def test_log_upload_rejects_archive_that_expands_past_limit():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("header.json", bytes(MAX_BYTES + 1))
    with pytest.raises(InputError, match="expands to over 32 MiB"):
        parse_log_upload(content.getvalue())


def test_trace_report_opens_finding_at_its_step(browser, tmp_path):
    filler_messages = [{"role": "user", "content": MARKUP}] * 40
    messages = [
        *filler_messages,
        {"role": "assistant", "tool_calls": [{"id": "a", "name": f"refund{MARKUP}", "arguments": MARKUP}]},
        {"role": "tool", "tool_call_id": "a", "content": f"Error: {MARKUP}"},
        {"role": "assistant", "content": "I have refunded the order."},
        *filler_messages,
    ]
    (tmp_path / "log.jsonl").write_text(json.dumps({"messages": messages}))
    with audit_traces([tmp_path / "log.jsonl"], output_directory=tmp_path):
        page = browser.new_page(offline=True)
    page.goto((tmp_path / "report.html").as_uri())
    page.click(".finding-list button")
    expect(page.locator("dialog .ap-flagged")).to_be_in_viewport()
    assert MARKUP in page.inner_text("dialog .ap-annotation") and page.locator("img").count() == 0
    page.close()
