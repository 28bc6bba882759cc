"""The timed runner: a job file in, JSON Lines events out. It runs on the device."""
