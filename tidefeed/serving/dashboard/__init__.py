"""The dashboard: a static page, and the calls that only it makes."""
