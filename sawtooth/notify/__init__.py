"""Reports by the clock, and their delivery."""
