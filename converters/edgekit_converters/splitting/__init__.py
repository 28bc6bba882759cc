"""Cutting a vision model into a part for a device and a part for a server."""
