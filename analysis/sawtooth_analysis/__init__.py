"""Frames in, frames out: everything that Sawtooth concludes from spans."""
