"""From columns and images to a net's numbers, and back."""
