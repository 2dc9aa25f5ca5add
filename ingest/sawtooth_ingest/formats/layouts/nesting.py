"""Gives attributes their dotted names back, where a store has nested them."""

from typing import Any

from sawtooth_ingest.span import Attributes

# Emitters send these as one value each.
WHOLE = (
    "metadata",
    "tool.parameters",
    "llm.invocation_parameters",
    "llm.prompt_template.variables",
    "input.value",
    "output.value",
    "gen_ai.input.messages",
    "gen_ai.output.messages",
    "gen_ai.system_instructions",
    "gen_ai.tool.definitions",
    "gen_ai.tool.call.arguments",
    "gen_ai.tool.call.result",
)


def flatten(attributes: Attributes) -> Attributes:
    flat: Attributes = {}

    def add(name: str, value: Any) -> None:
        if name not in WHOLE and isinstance(value, dict):
            for key, item in value.items():
                add(f"{name}.{key}", item)
        elif name not in WHOLE and isinstance(value, list) and any(isinstance(item, dict) for item in value):
            for index, item in enumerate(value):
                add(f"{name}.{index}", item)
        elif value is not None:
            # A column with gaps, or one for all numbers, has made floats of its counts.
            flat[name] = int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value

    for name, value in attributes.items():
        add(name, value)
    return flat


def pop_group(attributes: Attributes, name: str) -> Attributes:
    """Takes out the attributes under `name.`, and returns them without that prefix."""
    members = [key for key in attributes if key.startswith(f"{name}.")]
    return {key[len(name) + 1 :]: attributes.pop(key) for key in members}
