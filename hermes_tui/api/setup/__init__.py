"""Sets up the copying of history while the app is closed: a plugin in each Hermes profile, and a daily job."""
