"""A conversion from end to end. Start reading at ``conversion.py``."""
