"""Kafka topics: their layout, and what is read from and written to them."""
