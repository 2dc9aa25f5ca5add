"""How each standard and vendor lays out a span within a record."""
