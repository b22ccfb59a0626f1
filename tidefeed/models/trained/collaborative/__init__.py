"""The collaborative models. None keeps a vector for a user: each reads one from the history."""
