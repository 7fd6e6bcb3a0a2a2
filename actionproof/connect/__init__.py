"""Adapters to other tools: MCP and OpenEnv servers, TRL, and log import. All episode logic stays in `world/`."""
