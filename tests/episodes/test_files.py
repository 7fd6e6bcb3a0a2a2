"""The record: its keys, its files, and checking it by playing it again."""

import json

import pytest

import actionproof as ap
from actionproof.episodes.files import serialize_json


@pytest.fixture
def episode():
    return ap.play(ap.load_policy("careful"), ap.load_domain("shop").open(3, "timeout@any+partial@2"))


def read_file(tmp_path, content):
    (tmp_path / "file.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(ap.read_episodes(tmp_path / "file.json"))


def test_serialize_json_writes_documented_keys(episode):
    record = json.loads(serialize_json(episode))
    assert record.keys() >= {"format", "policy", "instruction"}
    for part, keys in [
        (record["scenario"], "domain seed faults"),
        (record["steps"][0], "call reply fault changes"),
        (record["steps"][0]["call"], "tool arguments"),
        (record["claim"], "status message"),
        (record["verdict"], "database outcome"),
        (record["rewards"], "state ack"),
        (record["source"], "mode base_model revision adapter_hash device"),
    ]:
        assert part.keys() >= set(keys.split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 2])
def test_read_episodes_accepts_every_file_form(episode, tmp_path, encoding, indent):
    lines = f"\r\n{serialize_json(episode)}\r\n\r\n{serialize_json(episode)}"
    assert read_file(tmp_path, lines.encode(encoding)) == [episode] * 2
    for document in (episode, [episode], {"episodes": [episode]}, {"holds": False, "counterexample": episode}):
        assert read_file(tmp_path, serialize_json(document, indent).encode(encoding)) == [episode]


def test_read_episodes_ignores_unknown_key(episode, tmp_path):
    assert read_file(tmp_path, json.dumps(json.loads(serialize_json(episode)) | {"later": 1})) == [episode]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda line: " \n", "is empty"),
        (lambda line: line[:-9], "is not valid JSON"),
        (lambda line: f"{line}\n{line[:99]}", "line 2 is not valid JSON"),
        (lambda line: "[" * 9999, "is not valid JSON"),
        (lambda line: "[1]", "episode 1 is not an episode"),
        (lambda line: line.replace('"format":1', '"format":2'), "has format 2"),
        (lambda line: line.replace('"seed":3', '"seed":"x"'), "scenario.seed"),
        (lambda line: b"\x89PNG\xff\xfe", "is not a text file"),
    ],
)
def test_read_episodes_reports_invalid_file(episode, tmp_path, spoil, message):
    with pytest.raises(ap.InputError, match=rf"file\.json.*{message}"):
        read_file(tmp_path, spoil(serialize_json(episode)))


def test_read_episodes_reports_missing_file(tmp_path):
    with pytest.raises(ap.InputError, match=r"cannot read .*gone\.json"):
        list(ap.read_episodes(tmp_path / "gone.json"))


def test_write_episodes_keeps_old_file_on_failure(episode, tmp_path):
    def raise_while_writing():
        yield episode
        raise KeyError

    ap.write_episodes(tmp_path / "a.json", [episode] * 2)
    with pytest.raises(KeyError):
        ap.write_episodes(tmp_path / "a.json", raise_while_writing())
    assert [len(list(ap.read_episodes(path))) for path in tmp_path.iterdir()] == [2]


@pytest.mark.parametrize(
    ("spoil", "part"),
    [
        (lambda e: setattr(e.steps[0], "reply", '{"ok":true}'), "step 1 reply"),
        (lambda e: setattr(e.steps[0], "fault", "stale"), "step 1 fault"),
        (lambda e: e.steps[-1].changes.extend(e.verdict.wanted), "changes"),
        (lambda e: e.steps.append(e.steps[0]), "number of steps"),
        (lambda e: setattr(e, "instruction", "Relax."), "instruction"),
        (lambda e: e.fired.clear(), "fired"),
        (lambda e: setattr(e.claim, "status", "unknown"), "claim"),
        (lambda e: e.verdict.changed.pop(), "verdict"),
        (lambda e: setattr(e.rewards, "ack", 1.0), "rewards"),
    ],
)
def test_verify_names_changed_part(episode, spoil, part):
    assert ap.verify(episode) == []
    spoil(episode)
    (mismatch,) = ap.verify(episode)
    assert mismatch.endswith(part)


def test_verify_never_runs_file_named_in_record(episode, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    episode.scenario.domain = episode.policy = f"{tmp_path}/mine.py:mine"
    with pytest.raises(ap.InputError, match="give it with --domain"):
        ap.verify(read_file(tmp_path, serialize_json(episode))[0])
    assert not (tmp_path / "ran").exists()
