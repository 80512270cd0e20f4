"""The verbs of the language. Each turns a task's definition into calls."""
