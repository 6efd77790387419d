"""Speed, measured beside baselines in the same run: `python -m benchmarks --help`."""
