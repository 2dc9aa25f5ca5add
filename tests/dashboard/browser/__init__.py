"""The dashboard of a real `sawtooth serve`, in Chromium and, for the main paths, in Firefox."""
