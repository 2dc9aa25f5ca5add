"""Sawtooth."""
