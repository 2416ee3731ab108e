"""What tests, the benchmark and the demo recorder share."""
