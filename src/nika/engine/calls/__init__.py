"""The calls that a unit can make: to a model, a tool, a process or a person.

Each follows one sequence: authorize, replay a recorded result if there is one, reserve, execute, record.
"""
