"""An agent of pydantic-ai. Set MODEL, OPENAI_API_KEY and, for another server, OPENAI_BASE_URL."""

import os
from urllib.parse import urlsplit

from pydantic_ai import Agent

# OpenAI's reasoning models call tools only through the Responses API, which most other servers lack.
host = urlsplit(os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com").hostname
uses_responses_api = f".{host}".endswith(".api.openai.com")
provider = "openai-responses" if uses_responses_api else "openai-chat"
support = Agent(f"{provider}:{os.environ['MODEL']}", instructions="Do what the user asks, then say how it went.")


# For ActionProof:
async def agent(instruction, tools):
    with support.override(tools=tools, toolsets=[]):
        return (await support.run(instruction)).output
