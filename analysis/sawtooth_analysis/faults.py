"""What an analysis raises when the fault is its own."""

from polars.exceptions import PanicException

FAULTS = (Exception, PanicException)  # a panic is no Exception
