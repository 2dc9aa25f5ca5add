"""A module for each page. Each shows what the analysis gives it, and works out nothing itself."""
