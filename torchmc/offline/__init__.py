"""Logs of episodes: reading them, and what they say about other policies."""
