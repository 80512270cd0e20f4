"""`nika eval`: runs a workflow once for each row of a table, scores the results and compares them with a baseline."""
