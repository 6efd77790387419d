"""Keeping without the app: a plugin in each Hermes profile, and a daily job."""
