"""What captured messages show of a prompt, and of two prompts side by side. Lineage asks only where there are any."""
