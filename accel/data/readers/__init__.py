"""From bytes to columns or images: one module for each format."""
