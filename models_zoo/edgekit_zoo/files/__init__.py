"""Reading the files that people write, for the zoo, the converters and the agents alike."""
