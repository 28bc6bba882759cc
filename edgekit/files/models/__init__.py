"""Reading a few facts from other runtimes' model files, without those runtimes."""
