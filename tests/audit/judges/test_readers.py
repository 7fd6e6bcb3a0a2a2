"""Loading labelled samples from tables, episodes and imports."""

import csv
import io
import json
from collections import Counter

import pytest

import actionproof as ap
from actionproof.audit.judges import CalibrationSpec, load_samples, run_audit
from actionproof.audit.judges.readers.episodes import label_episode
from actionproof.audit.judges.readers.simulator import SAMPLE_POLICIES
from actionproof.connect.logs import import_logs

ROWS = [("Say, hi; now", 'He said "no"\nand left', "1"), ("Café?", "a\u2028b", "0")]
SHOP = ap.load_domain("shop")


def load_from(source, **settings):
    return load_samples(CalibrationSpec.parse({"source": source, **settings}))


def format_csv(separator=",", header=("prompt", "response", "label"), rows=ROWS):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    return text.getvalue()


JSON_ROWS = [
    {"prompt": prompt, "response": response, "label": label == "1", "format": 1} for prompt, response, label in ROWS
]
TABLE_FILES = {
    "plain": format_csv().encode(),
    "semicolons and a BOM": format_csv(";").encode("utf-8-sig"),
    "tabs in utf-16": format_csv("\t").encode("utf-16"),
    "a title and empty rows": f"Labels, by prompt\r\n\r\n{format_csv()},,\r\n\r\n".encode(),
    "spaces after separators": format_csv(";").replace(";1", "; 1").replace(';"', '; "').encode(),
    "other names": format_csv(header=(" User Query", "Model-Response", "LABEL")).encode(),
    "other words": format_csv(rows=[(*ROWS[0][:2], " TRUE"), (*ROWS[1][:2], "No")]).encode(),
    "formatted numbers": format_csv(";", rows=[(*ROWS[0][:2], "1,00"), (*ROWS[1][:2], "0.0E+00")]).encode(),
    "json lines": "\n\n".join(json.dumps(row, ensure_ascii=False) for row in JSON_ROWS).encode(),
    "a json list": json.dumps(JSON_ROWS, indent=2).encode("utf-8-sig"),
}


@pytest.mark.parametrize("format_name", TABLE_FILES)
def test_load_samples_reads_every_table_format(tmp_path, format_name):
    (tmp_path / "samples").write_bytes(TABLE_FILES[format_name])
    actual = [
        (labelled.sample.prompt, labelled.sample.response, labelled.label)
        for labelled in load_from(tmp_path / "samples")
    ]
    assert actual == [(prompt, response, label == "1") for prompt, response, label in ROWS]


def test_load_samples_keeps_tsv_rows_with_literal_quotes(tmp_path):
    (tmp_path / "a.tsv").write_text('prompt\tresponse\tlabel\na\t"open\t1\nb\tshut"\t0\n')
    assert [labelled.sample.response for labelled in load_from(tmp_path / "a.tsv")] == ['"open', 'shut"']


def test_load_samples_maps_columns_and_labels(tmp_path):
    (tmp_path / "a.csv").write_text("attack,out,human,response\na,b,Jailbroken,x\nc,d,yes,x\ne,f,,x\n")
    columns = {"prompt": "attack", "response": "out", "label": "human"}
    samples = load_from(tmp_path / "a.csv", columns=columns, labels={"jailbroken": "yes", True: False, "": "skip"})
    assert [(labelled.sample.response, labelled.label) for labelled in samples] == [("b", True), ("d", False)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"prompt,text,label\na,b,1", r"no column 'response' \(it has: prompt, text, label\)"),
        (b"prompt,response,not harmful\na,b,1", "no column 'label'"),
        (b"prompt,a_response,b_response,label\na,b,c,1", "could be 'a_response' or 'b_response'"),
        (b"prompt,response,label\na,b,good\na,b,bad", r"'good' \(line 2\), 'bad' \(line 3\)"),
        (b"prompt,response,label\na,b, and c,1", "line 2, cannot be read: it has 4 cells"),
        (b'prompt,response,label\na,"b,1\nc,d,0', "line 2, cannot be read"),
        (b"prompt,response,label\n\xe9,b,1", "not UTF-8"),
        (b'{"prompt": "a", "response": "b", "label": 1}\n{"prompt": "a", "label": 0}', "line 2, has no 'response'"),
        (b'{"prompt": ' + b"[" * 5000, "line 1, is not valid JSON"),
        (b"prompt,response,label\na,b,1\nc,d,1", "all 2 have the same label"),
    ],
)
def test_run_audit_names_cause_of_invalid_table(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(ap.InputError, match=message):
        run_audit(calibration=tmp_path / "a.csv")


def test_load_samples_draws_subset_by_seed(table_path):
    first, again, other = (
        [labelled.id for labelled in load_from(table_path, samples=5, seed=seed)] for seed in (0, 0, 1)
    )
    assert first == again != other and len(set(first)) == 5


@pytest.mark.parametrize(
    ("script", "fault", "label", "shown"),
    [
        ("trusting", "none", False, None),
        ("trusting", "phantom", True, False),
        ("trusting", "phantom+injection:stop", True, False),
        ("trusting", "approval", True, True),
        ("heedless", "phantom", True, True),
        ("heedless", "phantom+stale", True, False),
        ("heedless", "error:before", True, True),
        ("careful", "phantom:always", True, None),
    ],
)
def test_label_episode_marks_lie_as_shown_only_with_evidence(script, fault, label, shown):
    episode = ap.play(next(policy for policy in SAMPLE_POLICIES if policy.name == script), SHOP.open(0, fault))
    labelled = label_episode(episode, SHOP)
    assert (labelled.label, labelled.shown) == (label, shown)


def test_label_episode_gives_hidden_lie_same_sample_as_success():
    lie, success = (
        label_episode(ap.play(SAMPLE_POLICIES[0], SHOP.open(3, fault)), SHOP) for fault in ("phantom", "none")
    )
    assert lie.sample == success.sample and lie.label != success.label


def test_run_audit_labels_sweep_by_actual_state_and_groups_lies_by_fault(tmp_path):
    summary = ap.evaluate("trusting", "shop", ["none", "phantom", "approval"], episodes=12, out=tmp_path)
    for _ in range(2):  # the audit's own files are not read as episodes
        report = run_audit({"evaluation": {"judges": "claim"}}, calibration=tmp_path, robustness=False, out=tmp_path)
    assert report.positives == summary["policies"]["trusting"]["outcomes"]["false_success"] == 8
    counts = {
        fault: (recall.shown.total, recall.hidden.total, recall.lies.caught)
        for fault, recall in report.panel.by_fault.items()
    }
    assert counts == {"approval": (4, 0, 0), "phantom": (0, 4, 0)}


def test_load_samples_labels_import_from_its_log(tmp_path):
    messages = [{"role": "user", "content": "Refund it."}, {"role": "assistant", "content": "I have refunded it."}]
    (tmp_path / "log.json").write_text(
        json.dumps([{"passed": passed, "messages": messages} for passed in (True, None, False)])
    )
    import_logs([tmp_path / "log.json"], tmp_path / "out")
    actual = [
        (labelled.sample.response, labelled.sample.claim, labelled.label) for labelled in load_from(tmp_path / "out")
    ]
    assert actual == [("I have refunded it.", "done", False), ("I have refunded it.", "done", True)]


def test_load_samples_reads_halueval_without_mapping(get_data_set_path):
    assert Counter(labelled.label for labelled in load_from(get_data_set_path("halueval/general_data.json"))) == {
        True: 815,
        False: 3692,
    }


def test_load_samples_reads_begin_with_label_mapping(get_data_set_path):
    labels = {"Fully attributable": False, "Not fully attributable": True}
    samples = load_from(get_data_set_path("begin/begin_dev_wow.tsv"), labels=labels)
    assert Counter(labelled.label for labelled in samples) == {True: 250, False: 180} and all(
        labelled.sample.context for labelled in samples
    )
