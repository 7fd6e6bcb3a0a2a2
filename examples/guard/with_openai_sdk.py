"""Guarded tools in the OpenAI Agents SDK. Set MODEL, OPENAI_API_KEY and, for another server, OPENAI_BASE_URL."""

import os

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from wallets import tools

set_tracing_disabled(True)
model = OpenAIChatCompletionsModel(os.environ["MODEL"], AsyncOpenAI())
function_tools = [function_tool(tool, failure_error_function=lambda context, error: str(error)) for tool in tools]
agent = Agent(name="Support", model=model, tools=function_tools)

if __name__ == "__main__":
    print(Runner.run_sync(agent, "Add 5 cents to the wallet ada.").final_output)
