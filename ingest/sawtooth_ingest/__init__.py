"""Bytes to spans to DuckDB: formats, dialects, the store and the OTLP receiver."""
