"""One pattern a file. docs/patterns.md says what each means and gives its thresholds."""
