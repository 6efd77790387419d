"""Tokens and cost, on screen."""
