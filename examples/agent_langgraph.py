"""An agent of LangGraph. Set MODEL, OPENAI_API_KEY and, for another server, OPENAI_BASE_URL."""

import os
from urllib.parse import urlsplit

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

# OpenAI's reasoning models call tools only through the Responses API, which most other servers lack.
host = urlsplit(os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com").hostname
uses_responses_api = f".{host}".endswith(".api.openai.com")
model = ChatOpenAI(model=os.environ["MODEL"], use_responses_api=uses_responses_api)
PROMPT = ("system", "Do what the user asks, then say how it went.")


def build(tools):
    bound = model.bind_tools(tools)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": bound.invoke([PROMPT, *state["messages"]])})
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


# For ActionProof:
def agent(instruction, tools):
    return build(tools).invoke({"messages": [("user", instruction)]})["messages"][-1].text
