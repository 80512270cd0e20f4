"""nika:decide: applies a bundle of rules to evidence in integer arithmetic, and returns a receipt of the scores."""
