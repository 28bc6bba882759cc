"""The bundle format: its manifest, and opening a folder safely."""
