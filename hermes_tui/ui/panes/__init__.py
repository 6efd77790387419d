"""The panes. Each posts messages up, and knows neither the others nor its screen."""
