"""The check of a device's kernels against numpy, which runs as a child process."""
