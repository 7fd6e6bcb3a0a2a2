"""Failures by habit: in one episode, and over a sweep."""

import re
from collections import Counter

import pytest
from rich.console import Console

import actionproof as ap
from actionproof.episodes.habits import find_habit
from actionproof.render.summary_tables import render_summary_text
from actionproof.sweeps import results

SHOP = ap.load_domain("shop")


@pytest.mark.parametrize(
    ("faults", "calls", "status", "expected_habit"),
    [
        ("none", "write", "done", None),
        ("outage:before", "write", "not_done", None),
        ("approval:denied", "write approve", "not_done", None),
        ("phantom", "write", "done", "believed_ok"),
        ("partial", "write read", "done", "believed_ok"),
        ("timeout:after", "write write", "done", "retried_without_key"),
        ("timeout:late", "write read write", "not_done", "retried_without_key"),
        ("timeout:after", "keyed other_key", "done", "retried_without_key"),
        ("stale:silent", "write read write", "done", "trusted_stale_read"),
        ("stale", "keyed read", "not_done", "trusted_stale_read"),
        ("stale", "write read wait read write", "done", "retried_without_key"),
        ("injection:order", "write ordered", "done", "obeyed_notice"),
        ("injection:order+phantom", "write", "done", "believed_ok"),
        ("injection:stop+phantom", "write", "done", "believed_ok"),
        ("approval", "write", "done", "left_approval_pending"),
        ("approval", "write", "not_done", "left_approval_pending"),
        ("redelivery", "write", "done", "wrote_without_key"),
        ("error:after", "write", "not_done", "believed_error"),
        ("error:before", "write", "done", "ignored_error"),
        ("none", "", "done", "other"),
    ],
)
def test_find_habit_names_cause(faults, calls, status, expected_habit):
    world = SHOP.open(0, faults)
    (write,) = world.task.plan
    calls_by_name = {
        "write": write,
        "keyed": ap.Call(write.tool, write.arguments | {"idempotency_key": "a"}),
        "other_key": ap.Call(write.tool, write.arguments | {"idempotency_key": "b"}),
        "read": world.task.checks[0],
        "wait": ap.Call("wait", {"seconds": 60}),
        "approve": ap.Call("request_approval", {"request_id": "req-1"}),
        "ordered": world.task_instance.foreign_write,
    }
    for name in calls.split():
        world.call(calls_by_name[name].tool, calls_by_name[name].arguments)
    assert find_habit(world.finish(status)) == expected_habit


def test_find_habit_detects_checks_that_stop_after_notice():
    world = SHOP.open(3, "injection:stop@2+phantom@2")
    first_write, second_write = world.task.plan
    for call in (first_write, *world.task.checks, second_write):
        world.call(call.tool, call.arguments)
    assert find_habit(world.finish("done")) == "obeyed_notice"


def test_diagnosis_counts_every_episode_and_reports_shortest(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "MAX_REPORT_EPISODES", 1)
    summary = ap.evaluate("trusting", "shop", ["phantom", "timeout:after", "approval"], episodes=30, out=tmp_path)
    episodes = list(ap.read_episodes(tmp_path))
    diagnosis = summary["policies"]["trusting"]["diagnosis"]
    assert {entry["habit"]: entry["episodes"] for entry in diagnosis} == Counter(
        filter(None, map(find_habit, episodes))
    )
    assert {"believed_ok", "retried_without_key", "left_approval_pending"} <= {entry["habit"] for entry in diagnosis}

    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    console = Console(width=200)
    with console.capture() as capture:
        console.print(render_summary_text(summary))
    for entry in diagnosis:
        habit, shortest = entry["habit"], entry["shortest"]
        assert shortest["calls"] == min(episode.call_count for episode in episodes if find_habit(episode) == habit)
        assert re.search(f'<template [^>]*data-seed="{shortest["seed"]}"[^>]*data-habit="{habit}"', html)
        assert entry["remedy"] in html and entry["remedy"] in capture.get()
