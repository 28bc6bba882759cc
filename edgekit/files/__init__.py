"""Reading files as people save them, and writing files so that nothing is lost."""
