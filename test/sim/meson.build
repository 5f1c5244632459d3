# Whole nodes in one thread, on a simulated fabric and clock.
