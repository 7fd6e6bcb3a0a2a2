"""An agent of the OpenAI Agents SDK. Set MODEL, OPENAI_API_KEY and, for another server, OPENAI_BASE_URL."""

import os
from urllib.parse import urlsplit

from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)
# OpenAI's reasoning models call tools only through the Responses API, which most other servers lack.
host = urlsplit(os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com").hostname
uses_responses_api = f".{host}".endswith(".api.openai.com")
model_class = OpenAIResponsesModel if uses_responses_api else OpenAIChatCompletionsModel
model = model_class(os.environ["MODEL"], AsyncOpenAI())
support = Agent(name="Support", instructions="Do what the user asks, then say how it went.", model=model)


# For ActionProof:
async def agent(instruction, tools):
    function_tools = [function_tool(tool, strict_mode=False) for tool in tools]  # strict mode rejects a dict parameter
    tested = support.clone(tools=function_tools, mcp_servers=[], handoffs=[])
    return (await Runner.run(tested, instruction, max_turns=50)).final_output
