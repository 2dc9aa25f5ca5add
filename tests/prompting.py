"""Steps with captured messages."""

import json

from building import chat


def say(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


SYSTEM = say("system", "You handle refunds under policy 7001. " + "Be careful. " * 30)
TASK = say("user", "Refund every late order. Never contact the customer.")


def exchange(n, text=None, size=4_000):
    """A call, and a result that names order n."""
    call = {"type": "tool_call", "id": f"call_9000{n}", "name": "look", "arguments": {"page": n}}
    result = {
        "type": "tool_call_response",
        "id": f"call_9000{n}",
        "response": text or f"ORD-{1000 + n} ".ljust(size, "x"),
    }
    return [{"role": "assistant", "parts": [call]}, {"role": "tool", "parts": [result]}]


def exchanges(first, last, **settings):
    return [message for n in range(first, last + 1) for message in exchange(n, **settings)]


def step(messages, tokens=None, more=None, **settings):
    written = json.dumps(messages)
    return chat(tokens or len(written) // 4, more={"gen_ai.input.messages": written} | (more or {}), **settings)


def growing(last, **settings):
    return [[SYSTEM, TASK, *exchanges(1, n, **settings)] for n in range(last + 1)]


SUMMARY = say("user", "So far I have looked at four orders, and only ORD-1001 was late.")
