"""Many updates: rates, groups and bounded history. No I/O, no clock."""
