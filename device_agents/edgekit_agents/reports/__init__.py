"""From stored trials to figures with their uncertainty, and to a page."""
