import json
import string
from urllib.parse import quote, quote_plus

from hypothesis import given, settings
from hypothesis import strategies as st

from actionproof.runtime.redaction import Redactor, find_secrets, mask_secret_fields


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(string.ascii_letters + string.digits + '-_/+=@ "\\é', min_size=8, max_size=40))
def test_redact_text_masks_encoded_secret(secret):
    redactor = Redactor([secret])
    for spelling in (secret, quote(secret, safe=""), quote_plus(secret), json.dumps(secret)[1:-1]):
        assert redactor.redact_text(f"<{spelling}>") == "<***>"


def test_redact_text_masks_short_secret_as_whole_token():
    assert Redactor(["1234"]).redact_text("pin_1234, not 912345") == "pin_***, not 912345"


def test_redact_text_masks_url_password():
    assert Redactor([]).redact_text("postgresql://ann:p@ss@db:5432/shop") == "postgresql://ann:***@db:5432/shop"


def test_find_secrets_reads_names_urls_and_connection_strings():
    variables = {
        "PGPASSWORD": "secret-01",
        "DB_PASS": "secret-02",
        "DSN": "host=db password=secret-03",
        "URL": "postgresql://ann:secret-04@db",
        "nested": {"api_key": ["secret-05"], "answer_key": "label"},
        "PWD": "/home/ann/project",
    }
    assert list(find_secrets(variables)) == [f"secret-0{number}" for number in range(1, 6)]


def test_mask_secret_fields_masks_at_any_depth():
    assert mask_secret_fields({"size": 3, "judges": [{"token": "x"}]}) == {"size": 3, "judges": [{"token": "***"}]}
