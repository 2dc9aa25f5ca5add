"""The commands that run the server."""


def demo() -> None:
    """Open the dashboard on simulated agents."""


def serve() -> None:
    """Run the dashboard and receive OTLP."""
