"""From tables to conclusions: the policy, success, waste, the replay, the recommendation and the alerts."""
