# Each example is one source file that uses the public API alone.
