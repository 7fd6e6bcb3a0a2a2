"""Host selection and credentials, as pure functions. No test here opens a connection."""

import pytest

import actionproof as ap
from actionproof.models.endpoint import resolve_endpoint, select_api

ENVIRONMENT = {
    "OPENAI_API_KEY": "sk-chosen-key",
    "OPENAI_ORG_ID": "org-12345678",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway-Key: gateway-secret\nAUTHORIZATION: Bearer other-key",
}


@pytest.mark.parametrize(
    ("url", "expected_api"),
    [
        ("https://api.openai.com/v1", "responses"),
        ("https://API.OpenAI.com:443/v1/", "responses"),
        ("https://eu.api.openai.com/v1", "responses"),
        ("https://example.openai.azure.com/openai/v1", "chat"),
        ("https://api.openai.com.example.test/v1", "chat"),
        ("https://notapi.openai.com/v1", "chat"),
        ("https://api.openai.com@example.test/api.openai.com", "chat"),
        ("http://localhost:8000/v1", "chat"),
    ],
)
def test_select_api_defaults_to_responses_on_openai_hosts_only(url, expected_api):
    assert select_api(url, None) == expected_api
    assert [select_api(url, api) for api in ("chat", "responses")] == ["chat", "responses"]


@pytest.mark.parametrize(
    ("base_url", "environment_url", "expects_headers"),
    [
        (None, "", True),
        ("https://eu.api.openai.com/v1", "", True),
        ("https://other.test/v1", "", False),
        (None, "https://gateway.test/v1", True),
        ("https://gateway.test/v2", "https://gateway.test/v1", True),
        ("http://gateway.test/v1", "https://gateway.test/v1", False),
        ("https://api.openai.com/v1", "https://gateway.test/v1", False),
    ],
)
def test_resolve_endpoint_scopes_environment_headers(base_url, environment_url, expects_headers):
    endpoint = resolve_endpoint(base_url, "OPENAI_API_KEY", ENVIRONMENT | {"OPENAI_BASE_URL": environment_url})
    assert endpoint.headers == {
        "authorization": "Bearer sk-chosen-key",
        "openai-organization": "org-12345678" if expects_headers else None,
        "x-gateway-key": "gateway-secret" if expects_headers else None,
    }


def test_resolve_endpoint_requires_key_on_regional_host():
    with pytest.raises(ap.PolicyError, match="needs a key in OPENAI_API_KEY"):
        resolve_endpoint("https://jp.api.openai.com/v1", "OPENAI_API_KEY", {})


def test_model_options_rejects_unknown_api():
    with pytest.raises(ap.InputError, match="chat, responses"):
        ap.ModelOptions(api="completions")
