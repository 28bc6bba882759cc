"""Power and heat: what to read on a device, and how to read each kind of log."""
