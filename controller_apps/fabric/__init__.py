"""Connects every host, and installs what the other apps declare."""
