"""Tools that run in the user's own servers, which are started on the backend's copy of the store.

executor.py      routes each request to a server or to a Python function, and restarts servers that crash
connection.py    verifies that a server uses the copy, before it gets any call that could write
server.py        one server: its command, its process and its error messages
mcp_server.py    an MCP server; mcp_transport.py has its two transports
mcp_tool.py      one of its tools; signatures.py converts a JSON schema to Python types
"""
