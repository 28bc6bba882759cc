"""What models are: the catalog, checkpoint readers and architectures. Private."""
