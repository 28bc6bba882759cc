"""Running a plan of steps over chunks, on one lane per processor."""
