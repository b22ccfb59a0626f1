"""Models that learn from every event."""
