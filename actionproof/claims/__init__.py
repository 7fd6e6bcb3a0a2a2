"""Read the claim in an agent's final text."""
