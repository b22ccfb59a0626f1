"""The HTTP interface. It is the same on one machine and on a worker of a cluster."""
