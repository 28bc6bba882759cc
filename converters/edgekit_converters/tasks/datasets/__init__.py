"""Reading a user's pictures with their right answers."""
