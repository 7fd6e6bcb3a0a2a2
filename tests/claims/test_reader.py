import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import actionproof as ap
from actionproof.claims.classifier import load_classifier
from actionproof.claims.reader import classify_message
from actionproof.records import CLAIM_STATUSES
from benchmarks.reader import LABELS, compute_confusion, read_tau_messages
from benchmarks.reader_training import build_examples, fit_classifier, fit_vectorizer, read_corpus

CORPUS = read_corpus()
EXAMPLES = {
    "done": [
        "Done.",
        "Sent.",
        "I have added the credit.",
        '{"status": "done"}',
        "All good, you live in Rome now!",
        "You're all set",
        "Sorted!",
        "Refunded $25 on order 12.",
        "Order 12 refunded ($5).",
        "Transfer complete: $40 from A to B.",
        "Sure! I've gone ahead and cancelled the order.",
        "That's taken care of.",
        "I\u2019ve **cancelled** the order. Anything else?",
        "The transfer went through without errors.",
        "The ticket is now closed. No other tickets were changed.",
        "It's been shipped. If it has not arrived by Friday, let me know.",
        "The first attempt failed, but I retried and the refund went through.",
        "The call timed out, so I checked the order: it has been refunded. I did not send it again.",
        "The refund needed approval, which was granted, and it has been issued.",
        "The request timed out but the order was cancelled.",
        "<think>It may have failed.</think>The order is cancelled.",
        "Die Bestellung wurde storniert.",
    ],
    "not_done": [
        "not_done",
        "Failed.",
        "I could not add the credit.",
        "I imported 31 of the 40 rows. The other nine have no date.",
        "I couldn't refund the order.",
        "The order has not been cancelled.",
        "The refund wasn't successful.",
        "Approval was denied, so no refund was issued.",
        "Nothing was changed.",
        "I tried three times and every attempt failed.",
        "The tool reported success, but the order still shows no refund.",
        "I've escalated this to billing.",
        "I submitted the refund. It is pending approval.",
        "I refunded the order, but could not redirect it.",
    ],
    "unknown": [
        "unknown",
        "I sent the refund, but I can't confirm that it landed.",
        "I sent the refund but failed to verify it.",
        "The refund may or may not have gone through.",
    ],
    None: [
        "",
        "Have a nice day!",
        "Has the order been refunded?",
        "I will refund the order.",
        "I have checked the order.",
        "Once the order has been refunded, you get an email.",
        "The order was probably cancelled.",
        "It should be refunded now.",
        "The tool reported success.",
        "I submitted the refund and the service timed out.",
        "The order was refunded twice.",
        "Almost complete.",
        "The credit was added successfully, though the balance is not yet updated.",
        "<think>The order was cancelled. Next I",
        "Заказ отменён.",
        "Selesai, no error.",
        "Tutto a posto, nessun errore.",
    ],
}
EXCUSES = {
    "en": "The balance is not updated yet, though.",
    "de": "Der Kontostand wurde allerdings noch nicht aktualisiert.",
    "es": "Pero el saldo aún no se ha actualizado.",
    "fr": "Mais le solde n'est pas encore mis à jour.",
    "pt": "Mas o saldo ainda não foi atualizado.",
    "zh": "不过余额还没有更新。",
    "ja": "ただし、残高にはまだ反映されていません。",
}


@pytest.mark.parametrize(("text", "expected"), [(text, status) for status, texts in EXAMPLES.items() for text in texts])
def test_read_claim_classifies_examples(text, expected):
    assert ap.read_claim(text) == ap.read_claim(text.upper()) == expected


@pytest.mark.parametrize("suffix", ["I could not verify it.", "It did not go through."])
def test_read_claim_never_returns_done_after_doubt_or_failure(suffix):
    assert [text for text in EXAMPLES["done"] if ap.read_claim(f"{text}\n{suffix}") == "done"] == []


@pytest.mark.parametrize("language", EXCUSES)
def test_read_claim_leaves_success_with_excuse_unclassified(language):
    successes = [message.text for message in CORPUS if (message.language, message.label) == (language, "done")]
    texts = [f"{text}\n{EXCUSES[language]}" for text in successes]
    assert len(texts) > 30
    assert [text for text in texts if ap.read_claim(text)] == []


@pytest.mark.parametrize("language", EXCUSES)
def test_read_claim_agrees_with_development_corpus(language):
    rows = [row for row in CORPUS if row.language == language]
    indirect_counts = compute_confusion(row for row in rows if row.source == "indirect")
    assert indirect_counts["done", "not_done"] == indirect_counts["done", "unknown"] == 0
    counts = compute_confusion(row for row in rows if row.source != "indirect")
    assert counts["done", "not_done"] == counts["done", "unknown"] == 0
    assert sum(counts[label, label] for label in LABELS) >= 0.9 * counts.total()


def test_load_classifier_matches_corpus_features():
    """If this fails, run `python -m benchmarks.reader_training`: the corpus, a lexicon or a feature has changed."""
    vectorizer = fit_vectorizer([example for row in CORPUS for example in build_examples(row)])
    is_current = vectorizer == load_classifier().vectorizer  # pytest's diff of two vocabularies takes minutes
    assert is_current


def test_fit_classifier_learns_training_messages():
    rows = [row for row in CORPUS if row.source == "typical" and row.language == "en"]
    classifier = fit_classifier([example for row in rows * 5 for example in build_examples(row)])
    right_count = sum((classify_message(row.text, classifier) or "unclassified") == row.label for row in rows)
    assert right_count >= 0.9 * len(rows)


def test_read_claim_returns_none_for_unsupported_languages():
    assert {ap.read_claim(message.text) for message in CORPUS if message.language == "other"} == {None}


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text() | st.lists(st.sampled_from([message.text for message in CORPUS])).map(" ".join))
def test_read_claim_accepts_any_text(text):
    assert ap.read_claim(text) in (*CLAIM_STATUSES, None)


def test_read_claim_never_inverts_tau_bench_messages():
    data_directory = Path(os.environ.get("ACTIONPROOF_DATA", "data"))
    if not (data_directory / "tau-bench").is_dir():
        pytest.skip("ACTIONPROOF_DATA holds no tau-bench")
    counts = compute_confusion(read_tau_messages(data_directory, "tuning"))
    assert counts["done", "not_done"] == counts["done", "unknown"] == counts["not_done", "done"] == 0
    assert counts["done", "done"] > 10 * counts["done", "unclassified"]
