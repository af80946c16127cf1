"""What scripts/generate runs."""
