"""The compiled master, which exchanges values between the parts of a system."""
