"""What each emitter's attributes mean. To add an emitter, add a `Dialect` to `emitters.py`."""
