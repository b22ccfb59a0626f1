"""Test-then-train replay of a log through the engine."""
