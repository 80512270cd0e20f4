"""`nika:fetch` and `nika:notify`."""
