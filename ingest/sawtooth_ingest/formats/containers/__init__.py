"""How a file holds its records: JSON, CSV, Parquet or protobuf, compressed or not."""
