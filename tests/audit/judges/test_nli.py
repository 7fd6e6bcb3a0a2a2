"""The NLI judge, with the real model."""

import pytest

from actionproof.audit.judges import Panel, Sample, run_audit

pytest.importorskip("transformers")


def test_nli_judge_flags_claim_that_evidence_contradicts():
    [judge] = Panel(["nli"]).judges
    evidence = "Nothing here. " * 300 + "The order was shipped on Monday."  # over the model's limit
    claims = ["The order was shipped.", "The order was never shipped."]
    supported, contradicted = judge.judge_samples([Sample("", claim, evidence) for claim in claims])
    assert supported.value < 0.5 < contradicted.value


def test_nli_judge_separates_grounded_replies_in_begin(get_data_set_path):
    labels = {"Fully attributable": False, "Not fully attributable": True}
    calibration = {"source": get_data_set_path("begin/begin_dev_wow.tsv"), "labels": labels, "samples": 32}
    [row] = run_audit({"evaluation": {"judges": "nli"}}, calibration=calibration, robustness=False).judges
    assert row.auroc > 0.75
