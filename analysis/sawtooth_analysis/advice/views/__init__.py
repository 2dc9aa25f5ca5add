"""The tables, cut down to what a chart or a list shows."""
