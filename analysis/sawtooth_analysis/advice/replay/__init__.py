"""The recorded tasks under another policy: the same growth, output and timing, with the compactions moved."""
