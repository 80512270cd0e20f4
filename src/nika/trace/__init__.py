"""A run's events: their types, their stored form, their only writer and reader, and the state that they produce."""
