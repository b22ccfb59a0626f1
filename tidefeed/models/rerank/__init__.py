"""Stages that reorder a ranked list."""
