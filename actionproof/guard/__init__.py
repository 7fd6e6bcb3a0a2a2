"""Verify each write of an agent's tools against the state, in production. It imports only the standard library.

`wrapping.guard_tools` is the entry point. `verification` holds the logic, once for sync and async tools.
"""
