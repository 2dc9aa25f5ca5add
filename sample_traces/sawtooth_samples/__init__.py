"""A simulated agent, traced with the OpenTelemetry SDK."""

from sawtooth_samples.agent import CODING, EXACT, Agent
from sawtooth_samples.loop import run
from sawtooth_samples.otlp import write, write_runs
from sawtooth_samples.tactics import Tactics
from sawtooth_samples.task import Call, Compaction, Note, Rejection, Task, Thread, ToolCall

__all__ = [
    "CODING",
    "EXACT",
    "Agent",
    "Call",
    "Compaction",
    "Note",
    "Rejection",
    "Tactics",
    "Task",
    "Thread",
    "ToolCall",
    "run",
    "write",
    "write_runs",
]
