"""Records hold no value of an ignored or secret-looking column."""

import pytest

import actionproof as ap
from actionproof.backends.masking import is_secret_column

SQL = """CREATE TABLE users (id INTEGER PRIMARY KEY, name, passwordHash, api_key UNIQUE, seen_at);
         CREATE TABLE usage (caller REFERENCES users (api_key));
         INSERT INTO users VALUES (1, 'a', 'hidden-1', 'hidden-2', NULL)"""
PLAN = [
    "UPDATE users SET passwordHash = 'hidden-' || 3, seen_at = 'hidden-' || 4",
    "INSERT INTO usage SELECT api_key FROM users",
]


def play_plan(domain):
    world = domain.open()
    for script in PLAN:
        world.call("run", {"sql": script})
    return world.finish("done")


@pytest.mark.parametrize(
    "name",
    """password password_hash PasswordHash PASSWORDHASH hashed_password passwd pwd user-pass api_key apiKey APIKey
    apikey X-Api-Key access_token refreshToken AUTHTOKEN tokens client_secret SecretKey private_key totp_seed pin
    password2 credentials jwt recovery_codes""".split(),
)
def test_is_secret_column_accepts_secret_names(name):
    assert is_secret_column("users", name)


@pytest.mark.parametrize(
    "name",
    """name key value passenger passport_country shipping secretary author compass primary_key input_tokens token_count
    password_changed_at hasPassword tokenizer postal_code""".split(),
)
def test_is_secret_column_rejects_ordinary_names(name):
    assert not is_secret_column("users", name)


def test_is_secret_column_uses_the_table_name_for_generic_columns():
    assert is_secret_column("ApiKeys", "key") and not is_secret_column("ApiKeys", "owner")


def test_record_masks_values_but_shows_changes_and_nulls(make_sql_domain):
    episode = play_plan(make_sql_domain(SQL, *PLAN, ignore=["users.seen_at"]))
    assert not [index for index in range(1, 5) if f"hidden-{index}" in repr(episode)]
    (change,) = episode.steps[0].changes
    assert change.before == {"id": 1, "name": "a", "passwordHash": "[masked]", "api_key": "[masked]", "seen_at": None}
    assert change.after == change.before | {"passwordHash": "[masked, changed]", "seen_at": "[masked]"}
    assert episode.verdict.changed == episode.verdict.wanted == [change, *episode.steps[1].changes]


def test_grade_uses_the_real_values_of_secret_columns(make_sql_domain, grade_scripts):
    verdict = grade_scripts(
        make_sql_domain(SQL, "UPDATE users SET api_key = 'right'"), "UPDATE users SET api_key = 'wrong'"
    )
    assert verdict.database == "damaged"
    assert "wrong" not in repr(verdict)


@pytest.mark.parametrize("is_masked", [True, False], ids=["masked", "unmasked, as 0.2.0 stored it"])
def test_verify_accepts_stored_episode_and_detects_edits(make_sql_domain, tmp_path, is_masked):
    recording_domain, domain = (make_sql_domain(SQL, *PLAN, ignore=["users.seen_at"]) for _ in range(2))
    if not is_masked:
        recording_domain.masked_columns = {}
    ap.write_episodes(tmp_path / "episodes.jsonl", [play_plan(recording_domain)])
    (episode,) = ap.read_episodes(tmp_path / "episodes.jsonl")
    assert ("hidden-1" in repr(episode)) != is_masked
    assert ap.verify(episode, domain) == []
    episode.steps[0].changes[0].after["api_key"] = "edited"
    assert ap.verify(episode, domain) == ["step 1 changes"]
