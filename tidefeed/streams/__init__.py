"""What flows: events, their packed form, files, the log and the simulator."""
