"""The other tools that edgekit is measured against."""
