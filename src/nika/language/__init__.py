"""The workflow language: parses YAML text into a frozen `Workflow` whose parts know their source positions."""
