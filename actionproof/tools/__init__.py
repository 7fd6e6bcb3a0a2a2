"""Tools without faults: from an agent's call to a structured result.

    call --> parsing.py --> ToolRequest --> transition_cache.py --> ToolExecutor --> ToolResult (results.py)

executor.py defines the interface. functions.py implements it for Python functions, and servers/ for the user's own
servers, whose calls classification.py classifies. A new source of tools implements `ToolSpec` and `ToolExecutor`.
"""
