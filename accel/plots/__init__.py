"""Charts and pictures. They need matplotlib, which is imported only to draw."""
