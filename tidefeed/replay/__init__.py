"""Measuring the engine: on a log by test-then-train, and in a closed loop with the simulator."""
