"""The screens that open over the browser: stats, activity, review, lineage, secrets and help."""
