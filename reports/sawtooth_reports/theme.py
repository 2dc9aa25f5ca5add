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

_LIGHT = {
    "primaryColor": "#2a6cbb",
    "backgroundColor": "#ffffff",
    "secondaryBackgroundColor": "#f3f5f8",
    "textColor": "#1c2430",
    "borderColor": "#dfe3ea",
}
_DARK = {
    "primaryColor": "#4a8fe0",
    "backgroundColor": "#11151c",
    "secondaryBackgroundColor": "#1b212c",
    "textColor": "#e6eaf0",
    "borderColor": "#2e3644",
}

# The fonts are Streamlit's own, which it serves itself.
STREAMLIT_OPTIONS: dict[str, object] = {
    "browser.gatherUsageStats": False,
    "client.toolbarMode": "viewer",
    "client.showErrorDetails": "type",  # the rest goes to the log: a message may quote a trace, and is read as Markdown
    "client.showErrorLinks": False,
    "client.disableDataExport": True,  # the Data page's downloads keep a name from running as a formula
    "runner.postScriptGC": False,  # a full collection after each click takes longer than most pages
    "server.maxUploadSize": 500,
    "theme.baseFontSize": 15,
    "theme.baseRadius": "0.5rem",
    "theme.paddingTop": "0rem",
    "theme.paddingBottom": "3rem",
    **{f"theme.light.{name}": value for name, value in _LIGHT.items()},
    **{f"theme.dark.{name}": value for name, value in _DARK.items()},
}
