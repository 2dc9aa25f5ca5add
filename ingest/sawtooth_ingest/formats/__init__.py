"""Bytes to spans. The format is told from the content.

A file is unpacked (`source`), split into records (`split`), and each record is decoded by itself
(`decode`), as one of the formats in `catalog`.
"""
