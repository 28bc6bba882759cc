"""Bundle and device to measurements. Private: use ``edgekit.bench``."""
