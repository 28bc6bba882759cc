"""Running a model whose first layers are on a device, and whose others are on a server."""
