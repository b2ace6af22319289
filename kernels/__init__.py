"""Device source: the dialect headers, and one template for each operation."""
