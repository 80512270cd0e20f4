"""`nika:url`."""
