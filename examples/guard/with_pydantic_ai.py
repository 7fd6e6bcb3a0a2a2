"""Guarded tools in pydantic-ai. Set MODEL, OPENAI_API_KEY and, for another server, OPENAI_BASE_URL."""

import os

from pydantic_ai import Agent, FunctionToolset, WrapperToolset
from wallets import tools

import actionproof as ap


class GuardedToolset(WrapperToolset):
    """Gives the guard's exception to the model as a reply. pydantic-ai would otherwise end the run."""

    async def call_tool(self, *arguments):
        try:
            return await super().call_tool(*arguments)
        except ap.WriteNotVerifiedError as error:
            return {"error": str(error)}


agent = Agent(f"openai-chat:{os.environ['MODEL']}", toolsets=[GuardedToolset(FunctionToolset(tools))])

if __name__ == "__main__":
    print(agent.run_sync("Add 5 cents to the wallet ada.").output)
