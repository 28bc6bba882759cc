"""Targets, runners and sensors, and what the commands themselves cost."""
