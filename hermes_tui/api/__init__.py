"""All that the commands, the app and MCP can ask for. They reach the layers below only through this package."""
