"""The Faust app and its thin agents."""
