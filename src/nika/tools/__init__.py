"""The implementations of the tools that `invoke` tasks and agents call."""
