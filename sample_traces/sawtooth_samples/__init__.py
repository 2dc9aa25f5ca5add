"""A simulated agent, traced with the OpenTelemetry SDK."""

from sawtooth_samples.agent import EXACT, Agent
from sawtooth_samples.demo import write_demo
from sawtooth_samples.loop import run
from sawtooth_samples.otlp import write
from sawtooth_samples.task import Call, Compaction, Rejection, Task, Thread, ToolCall

__all__ = [
    "EXACT",
    "Agent",
    "Call",
    "Compaction",
    "Rejection",
    "Task",
    "Thread",
    "ToolCall",
    "run",
    "write",
    "write_demo",
]
