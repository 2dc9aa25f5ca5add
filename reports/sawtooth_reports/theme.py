"""One look for every page and chart.

Each colour means one thing, and is a middle tone that reads on both backgrounds. None stands alone: a line also has
its own dash and label, and a mark its own shape.
"""

CONTEXT = "#3b82d6"
CACHED = "rgba(59, 130, 214, 0.25)"
WINDOW = "#dc4a45"  # and whatever failed
TRIGGER = "#cc8400"
COMPACTION = "#9b6bdf"
RECOMMENDED = "#0f9d84"
REPEATED = "#d560a5"
NEUTRAL = "#828b9a"
NOTE = "#2ba3bd"
# The parts of a context. Neighbours in the stack differ in lightness as well as hue.
SYSTEM, TOOL_DEFINITIONS, USER, ASSISTANT, OLD_RESULTS = "#626b7a", "#b4bbc7", "#d9c23f", "#9fd3ee", "#23508c"
