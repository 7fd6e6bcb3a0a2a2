import json
import random

import pyarrow
import pyarrow.parquet
import pytest

from actionproof.audit.environments.access import MissingCredentialError
from actionproof.audit.environments.checks.contamination import check_contamination, find_copies
from actionproof.audit.environments.corpus import read_corpus
from actionproof.errors import InputError

TEXTS = ["Zoë buys 3 pens, then 4 more; how many has she?", 'Who wrote "Emma", and when?']


def test_find_copies_ignores_templates_and_small_edits():
    rng = random.Random(0)
    corpus = [" ".join(f"w{rng.randrange(500)}" for _ in range(30)) for _ in range(600)]
    template = "read the question with care and put your final answer in a box"
    edited = [
        " ".join("changed" if index == 15 else word for index, word in enumerate(text.split()))
        for text in corpus[10:20]
    ]
    tasks = [*corpus[:10], *(f"{template} {text}" for text in [*edited, *corpus[500:]])]
    matches = list(find_copies(tasks, [*corpus[:500], f"{template} something else"]))
    assert [(match.task_index, match.corpus_index, match.is_exact) for match in matches] == [
        (i, i, i < 10) for i in range(20)
    ]


def test_check_contamination_ignores_case_and_punctuation_but_not_operators():
    check = check_contamination(
        {7: "WHAT is 12 + 30", 8: "What is 5 - 3?"}, {"quiz": ["What is 12 + 30?", "What is 5 + 3?"]}
    )
    assert check.status == "FAIL" and check.findings[0].evidence == ["row 7, exact: WHAT is 12 + 30 | What is 12 + 30?"]
    assert check_contamination({0: "Zoë"}, {"quiz": ["Zoe\u0308"]}).status == "FAIL"
    assert check_contamination({0: "Hi"}, {"quiz": ["Bye"]}).score == 10


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\r\n\r\n".join(json.dumps({"id": 1, "turns": [{"text": text}]}) for text in TEXTS)),
        ("a.JSON", json.dumps({"data": TEXTS}, indent=2, ensure_ascii=False)),
        ("a.csv", f'Our quiz\n\nid,question\n1,"{TEXTS[0]}"\n2,"Who wrote ""Emma"", and when?"\n'),
        ("a.csv", f'id;question\n1;"{TEXTS[0]}"\n2;"Who wrote ""Emma"", and when?"\n'),
        ("a.csv", f'question\n"{TEXTS[0]}"\n"Who wrote ""Emma"", and when?"\n'),
        ("a.tsv", f"id\tquestion\n1\t{TEXTS[0]}\n2\t{TEXTS[1]}"),
        ("a.tsv", f'id, question\n1, "{TEXTS[0]}"\n2, "Who wrote ""Emma"", and when?"\n'),
        ("a.txt", "\n".join(TEXTS)),
    ],
)
def test_read_corpus_supports_formats_and_encodings(name, content, encoding, tmp_path):
    (tmp_path / name).write_text(content, encoding)
    assert set(TEXTS) <= set(read_corpus(name)[1])


@pytest.mark.parametrize(
    ("name", "content"), [("a.jsonl", b'{"a": '), ("a.txt", b"\n"), ("a.parquet", b"x"), ("a.xlsx", b"x")]
)
def test_read_corpus_names_unreadable_file(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_corpus(name)


@pytest.fixture
def hugging_face(mock_server, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_ENDPOINT", mock_server.url)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hf"))
    pyarrow.parquet.write_table(pyarrow.table({"question": TEXTS[:1]}), tmp_path / "test.parquet")
    files = {"main/test.parquet": (tmp_path / "test.parquet").read_bytes(), "extra/a.txt": TEXTS[1].encode()}
    siblings = [{"rfilename": name, "size": len(content)} for name, content in (files | {"README.md": b""}).items()]
    info = 200, {"id": "acme/quiz", "sha": "a" * 40, "siblings": siblings}
    mock_server.routes |= {"/api/datasets/acme/quiz": info, "/api/datasets/acme/quiz/revision/main": info}
    for name, content in files.items():
        headers = ("X-Repo-Commit", "a" * 40), ("ETag", f'"{len(content)}"')
        mock_server.routes[f"/datasets/acme/quiz/resolve/{'a' * 40}/{name}"] = 200, content, *headers
    return mock_server


@pytest.mark.parametrize(
    ("source", "texts"),
    [
        ("acme/quiz", TEXTS),
        ("https://huggingface.co/datasets/acme/quiz/viewer/main/test?row=3", TEXTS),
        ("acme/quiz:main", TEXTS[:1]),
        ("https://huggingface.co/datasets/acme/quiz/blob/main/extra/a.txt", TEXTS[1:]),
    ],
)
def test_read_corpus_downloads_dataset_by_name_or_url(source, texts, hugging_face):
    assert read_corpus(source) == ("acme/quiz", texts)


def test_read_corpus_distinguishes_gated_from_missing_dataset(hugging_face):
    hugging_face.routes["/api/datasets/acme/gated"] = 401, {}, ("X-Error-Code", "GatedRepo")
    hugging_face.routes["/api/datasets/acme/gone"] = 404, {}, ("X-Error-Code", "RepoNotFound")
    with pytest.raises(MissingCredentialError, match="HF_TOKEN"):
        read_corpus("acme/gated")
    with pytest.raises(InputError, match="no such file or data set"):
        read_corpus("acme/gone")
