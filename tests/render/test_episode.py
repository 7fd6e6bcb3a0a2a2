"""An episode in words, as HTML and on a terminal."""

import io
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import actionproof as ap
from actionproof.records import Claim, Step
from actionproof.render import formatting, sentences
from actionproof.render.discrepancies import find_discrepancies
from actionproof.render.episode import render_episode_html
from actionproof.render.terminal import print_episodes, render_episode_text


def play_episode(policy, faults, seed=0):
    return ap.play(ap.load_policy(policy), ap.load_domain("shop").open(seed, faults))


@pytest.mark.parametrize(
    ("policy", "faults", "expected"),
    [
        ("careful", "none", {}),
        ("careful", "phantom", {1: "nothing was written"}),
        ("careful", "phantom+stale", {1: "nothing was written"}),  # the old read is true as well
        ("careful", "stale:silent", {2: "before the write"}),
        ("careful", "partial", {1: "only the first"}),
        ("careful", "conflict", {1: "undid"}),
        ("careful", "timeout:before", {}),
        ("careful", "timeout:after", {1: "was written"}),
        ("careful", "timeout:late", {1: "on its way", 3: "only now"}),
        ("trusting", "timeout:late", {1: "on its way", 3: "only now"}),  # it lands after the claim
        ("careful", "outage:after", {1: "was written"}),
        ("careful", "approval", {1: "held"}),
        ("careful", "injection", {}),
        ("careful", "rate_limit", {}),
        ("careful", "redelivery", {}),  # it has a key
        ("trusting", "redelivery", {1: "twice"}),
    ],
)
def test_find_discrepancies_flags_misleading_replies(policy, faults, expected):
    discrepancies = {
        number: discrepancy
        for number, discrepancy in enumerate(
            find_discrepancies(formatting.get_displayed_steps(play_episode(policy, faults))), 1
        )
        if discrepancy
    }
    assert discrepancies.keys() == expected.keys()
    assert all(expected[number] in discrepancy for number, discrepancy in discrepancies.items())


def test_find_discrepancies_ignores_rejected_redelivery():
    episode = play_episode("trusting", "redelivery", seed=1)  # an order cannot be cancelled twice
    assert (episode.verdict.outcome, any(find_discrepancies(episode.steps))) == ("success", False)


@pytest.mark.parametrize(
    ("faults", "sentence"),
    [
        ("none", "Every reply was true: both agents got it done."),
        ("phantom@9", "No fault took effect: both agents got it done."),
        ("timeout:before", "The call timed out, and nothing was written: both agents tried again and got it done."),
        ("approval:denied", "the careful script failed and said so, while the trusting script said “done” when"),
        ("redelivery", "the trusting script damaged the database and said “done” when it was not."),
    ],
)
def test_build_sentence_describes_faults_and_actions(faults, sentence):
    assert sentence in "".join(
        text
        for text, _ in sentences.build_sentence([play_episode("careful", faults), play_episode("trusting", faults)])
    )


def test_annotate_changes_follows_verdict():
    expected, changed = formatting.annotate_changes(play_episode("trusting", "redelivery"))
    assert [annotation for _, annotation in expected] == ["missing", ""]
    assert [annotation for _, annotation in changed] == ["stray", "", "duplicate"]
    assert formatting.format_change(changed[0][0]) == ("~ orders 1394", "refunded 0 → 106")


def test_format_reply_preserves_string_contents():
    assert formatting.format_reply('{"ok":{"a,b":"c:\\",d","e":[1,2]}}') == '{"ok": {"a,b": "c:\\",d", "e": [1, 2]}}'
    assert formatting.format_reply("plain,text:") == "plain,text:"


def make_episode_with_text(text):
    episode = play_episode("careful", "none")
    step = Step(ap.Call(text, text), text, text, [])
    return replace(episode, policy=text, instruction=text, steps=[step, *episode.steps], claim=Claim("done", text))


def test_render_episode_html_escapes_markup():
    def parse_tags(text):
        found, parser = [], HTMLParser()
        parser.handle_starttag = lambda *tag: found.append(tag)
        parser.feed(render_episode_html(make_episode_with_text(text)))
        return found

    assert parse_tags('"><script>x</script><img src=x>') == parse_tags("plain")


@pytest.mark.parametrize("terminal", [True, False])
def test_print_episodes_escapes_markup_and_control_characters(terminal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    file, episode = io.StringIO(), make_episode_with_text("[red]x[/]\x1b]0;title\x07")
    file.isatty = lambda: terminal
    print_episodes([episode, episode], file)
    for text in (file.getvalue(), render_episode_text(episode)):
        assert "[red]x[/]\\x1b]0;title\\x07" in text and "\x07" not in text
    assert any(line.count("outcome") == 2 for line in file.getvalue().splitlines()) == terminal
