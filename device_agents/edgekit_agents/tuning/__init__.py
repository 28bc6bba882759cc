"""Searching for the best bundle that fits a device."""
