"""An agent loop with Sawtooth's marks. Its model and tool are stand-ins, so it needs no key and no network.

python examples/instrumented_agent.py > traces.json
sawtooth report traces.json
"""

from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.util.types import AttributeValue

from sawtooth import instrument

TRIGGER_TOKENS, WINDOW_TOKENS = 10_000, 200_000
SYSTEM = "You check orders. " * 200
tracer = trace.get_tracer("example")


def check_orders(ticket: str, orders: int) -> None:
    with instrument.task("order-checker", conversation_id=ticket, version="1.0") as task:
        history, notes = [SYSTEM, f"Check {orders} orders."], []
        for order in range(orders):
            if count_tokens(history) >= TRIGGER_TOKENS:
                history = compact(history)
            history.append(stand_in_model(history, "tool_use"))
            history.append(ask_researcher(order) if order == 2 else stand_in_tool(order))
            notes.append(f"Order {order} is checked.")
            instrument.note(chars=len(notes[-1]))
        stand_in_model([*history, *notes], "end_turn")
        task.set_outcome(len(notes) == orders)


def compact(history: list[str]) -> list[str]:
    with instrument.compaction(
        "summary", tokens_before=count_tokens(history), trigger_tokens=TRIGGER_TOKENS, window_tokens=WINDOW_TOKENS
    ) as compaction:
        history = [*history[:2], stand_in_model([*history, "Summarise the work so far."], "end_turn")]
        compaction.set_tokens_after(count_tokens(history))
    return history


def ask_researcher(order: int) -> str:
    with instrument.subagent("researcher"):
        history = [SYSTEM, f"Why is order {order} late?"]
        history += [stand_in_model(history, "tool_use"), stand_in_tool(order)]
        return stand_in_model(history, "end_turn")


def stand_in_model(messages: list[str], finish_reason: str) -> str:
    """Calls no model. In a real agent, the instrumentation of your model's client makes this span."""
    reply = "A stand-in's reply. " * 40
    attributes: dict[str, AttributeValue] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "stand-in",
        "gen_ai.response.finish_reasons": [finish_reason],
        "gen_ai.usage.input_tokens": count_tokens(messages),
        "gen_ai.usage.output_tokens": count_tokens([reply]),
    }
    with tracer.start_as_current_span("chat stand-in", attributes=attributes):
        return reply


def stand_in_tool(order: int) -> str:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "read_order",
        "gen_ai.tool.call.arguments": f'{{"order": {order}}}',
    }
    with tracer.start_as_current_span("execute_tool read_order", attributes=attributes):
        return "A stand-in's result. " * 300


def count_tokens(messages: list[str]) -> int:
    return sum(map(len, messages)) // 4


if __name__ == "__main__":
    provider = TracerProvider(resource=Resource({"service.name": "example", "sawtooth.simulated": True}))
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
    trace.set_tracer_provider(provider)
    check_orders("ticket-1", orders=16)
