"""A simulated agent, traced with the OpenTelemetry SDK."""
