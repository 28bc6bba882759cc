"""From a run's events and logs to speeds, energies and their confidence intervals."""
