"""Speed and quality of models that take pictures."""
