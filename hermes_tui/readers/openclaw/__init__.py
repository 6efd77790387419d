"""OpenClaw's history."""
