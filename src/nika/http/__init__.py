"""The HTTP client that model providers and `nika:fetch` share."""
