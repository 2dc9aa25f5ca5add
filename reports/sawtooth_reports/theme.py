"""One look for every page and chart.

Each colour means one thing, and is a middle tone that reads on both backgrounds. None stands alone: a line also has
its own dash and label, and a mark its own shape.
"""

CONTEXT = "#3b82d6"
WINDOW = "#dc4a45"  # and whatever failed
TRIGGER = "#cc8400"
COMPACTION = "#9b6bdf"
RECOMMENDED = "#0f9d84"
REPEATED = "#d560a5"
NEUTRAL = "#828b9a"
NOTE = "#2ba3bd"
# The ledger's origins, in the order in which they are stacked. The first six are those that fill a context.
ORIGINS = {
    "opening": "#76839a",
    "summary": COMPACTION,
    "user_input": "#d9c23f",
    "tool_result": CONTEXT,
    "own_output": "#7cc6e8",
    "unattributed": "#b4bbc7",
    "output": "#58b98f",
    "cache_miss": "#ee8a52",
    "summariser": "#c7a9f0",
    "side_call": "#b98d76",
}
# The parts of a context's messages. Neighbours in the stack differ in lightness as well as hue.
SYSTEM, TOOL_DEFINITIONS, USER, ASSISTANT, OLD_RESULTS = "#626b7a", "#b4bbc7", "#d9c23f", "#9fd3ee", "#23508c"
