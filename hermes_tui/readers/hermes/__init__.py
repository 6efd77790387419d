"""Hermes' `state.db`: reading it, appending to it, and importing its backups. Schema differences end here."""
