"""The trained rankers' table: what was shown, with its inputs as they stood, and what followed."""
