"""Boxes that open over a screen and close with an answer."""
