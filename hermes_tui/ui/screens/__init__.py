"""The report screens, which open over the browser: stats, activity, review, lineage and secrets."""
