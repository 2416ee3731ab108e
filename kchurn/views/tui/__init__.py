"""The screen. It pulls frozen snapshots from a collector on a timer, and computes nothing of its own."""
