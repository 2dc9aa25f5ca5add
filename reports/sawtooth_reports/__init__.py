"""Conclusions as words and pictures. This module imports nothing, so that the command line starts quickly."""
