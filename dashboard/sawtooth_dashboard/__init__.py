"""Charts, the dashboard pages and the health report."""
