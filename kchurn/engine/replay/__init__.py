"""Plays files for the screen, and gets to any moment in them quickly. docs/recordings.md says how."""
