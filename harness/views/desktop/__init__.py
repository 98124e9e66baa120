"""The widgets of the window. Only these modules import Qt."""
