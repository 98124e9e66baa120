"""What a strategy may know about signals besides their samples."""
