"""Builds kchurn as a kubectl plugin that needs no Python: `make dist`."""
