"""What the captured messages show: how the history was edited, what that lost, and what fills the context."""
