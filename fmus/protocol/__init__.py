"""The data that the simulator and its worker process exchange."""
