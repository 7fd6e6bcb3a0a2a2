"""`JsonlLog`: offsets, incremental reads, truncated lines and rewrites."""

import codecs
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from actionproof.errors import InputError
from actionproof.runtime.jsonl_log import JsonlLog


@pytest.fixture
def log(tmp_path):
    with JsonlLog(tmp_path / "log.jsonl") as log:
        yield log


def read_contents(log, only_new=False):
    return [line.content for line in log.read_lines(only_new)]


def test_read_lines_treats_missing_file_as_empty(log):
    assert read_contents(log) == [] and not log.path.exists()


def test_append_returns_offsets_that_read_line_accepts(log):
    contents = [b'{"a": 1}', '{"b": "é"}'.encode(), b"{}"]
    offsets = [log.append(content) for content in contents]
    assert [log.read_line(offset) for offset in offsets] == contents
    assert [line.byte_offset for line in log.read_lines()] == offsets


def test_read_lines_accepts_bom_blank_lines_and_crlf(log):
    log.path.write_bytes(codecs.BOM_UTF8 + b'{"a": 1}\r\n\r\n{"b": 2}')
    assert [(line.line_number, line.content) for line in log.read_lines()] == [(1, b'{"a": 1}'), (3, b'{"b": 2}')]
    assert log.read_line(0) == b'{"a": 1}'


def test_read_lines_continues_after_another_writer_appends(log):
    log.path.write_bytes(b'{"a": 1}')
    assert read_contents(log, only_new=True) == [b'{"a": 1}']
    with JsonlLog(log.path) as other_writer:
        other_writer.append(b'{"b": 2}')
    assert [(line.line_number, line.content) for line in log.read_lines(only_new=True)] == [(2, b'{"b": 2}')]
    assert read_contents(log, only_new=True) == []


def test_append_recovers_from_truncation_at_every_byte(log):
    contents = [b'{"a": 1}', '{"b": ["é"]}'.encode()]
    data = b"".join(content + b"\n" for content in contents)
    for length in range(len(data) + 1):
        log.path.write_bytes(data[:length])
        expected = [content for content in contents if content in data[:length]]
        assert read_contents(log) == expected
        assert log.path.read_bytes() == data[:length]
        with log:
            offset = log.append(b"{}")
        assert log.path.read_bytes().splitlines() == [*expected, b"{}"]
        assert log.read_line(offset) == b"{}"


def test_append_removes_truncated_line_longer_than_scan_block(log):
    log.path.write_bytes(b'{}\n{"a": "' + b"x" * 200_000)
    assert log.append(b"[]") == 3 and log.path.read_bytes() == b"{}\n[]\n"


def test_append_is_thread_safe(log):
    with ThreadPoolExecutor(8) as executor:
        offsets = list(executor.map(lambda index: log.append(b"[%d]" % index), range(200)))
    assert [json.loads(log.read_line(offset)) for offset in offsets] == [[index] for index in range(200)]


def test_append_names_path_when_write_fails(tmp_path):
    with pytest.raises(InputError, match=f"cannot write .*{tmp_path.name}"):
        JsonlLog(tmp_path).append(b"{}")


def test_remove_lines_keeps_other_lines_and_later_appends(log):
    offsets = [log.append(b"[%d]" % index) for index in range(4)]
    log.remove_lines({offsets[0], offsets[2]})
    assert log.read_line(log.append(b"[4]")) == b"[4]"
    assert read_contents(log, only_new=True) == [b"[1]", b"[3]", b"[4]"]
