"""The benchmark suite behind `accel bench`. docs/benchmarks.md gives its method."""
