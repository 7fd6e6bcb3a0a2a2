import os
import threading

import pytest


@pytest.fixture
def provider(monkeypatch):
    from tests.models.mock_provider import API_KEY, MockProvider  # skips the test without the openai package

    for name in [name for name in os.environ if name.startswith("OPENAI_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with MockProvider() as provider:
        threading.Thread(target=provider.serve_forever, args=(0.01,), daemon=True).start()
        yield provider
        provider.is_stopped.set()
        provider.shutdown()
