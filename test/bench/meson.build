# Benchmarks, which hold the speed and memory targets.
