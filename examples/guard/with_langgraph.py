"""Guarded tools in LangGraph. Set MODEL, OPENAI_API_KEY and, for another server, OPENAI_BASE_URL."""

import os

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from wallets import tools

import actionproof as ap

model = ChatOpenAI(model=os.environ["MODEL"]).bind_tools(tools)
graph = StateGraph(MessagesState)
graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
graph.add_node("tools", ToolNode(tools, handle_tool_errors=(ap.WriteNotVerifiedError,)))
graph.add_edge(START, "model")
graph.add_conditional_edges("model", tools_condition)
graph.add_edge("tools", "model")

if __name__ == "__main__":
    print(graph.compile().invoke({"messages": [("user", "Add 5 cents to the wallet ada.")]})["messages"][-1].text)
