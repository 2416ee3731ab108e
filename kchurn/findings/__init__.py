"""Turns what the tally remembers into findings. Rules are pure: no I/O, no clock, no state of their own."""
