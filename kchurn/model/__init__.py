"""Frozen values that cross a boundary, and the words for them. Imports no other layer."""
