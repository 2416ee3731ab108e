"""The pipeline, and the ways to run it: headless, or in a collector process behind the screen."""
