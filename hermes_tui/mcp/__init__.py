"""The archive as MCP tools."""
