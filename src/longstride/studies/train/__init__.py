"""Train one agent."""
