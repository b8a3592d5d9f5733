"""Metrics, baselines, intervals and verdicts."""
