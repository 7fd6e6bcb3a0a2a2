"""The six checks. Each turns what the experiments gave into findings."""
