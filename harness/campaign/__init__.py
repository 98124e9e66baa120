"""Many independent runs, and their statistics."""
