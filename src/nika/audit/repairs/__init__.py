"""`check --fix`: rewrites retired syntax in place, and only where that preserves the meaning."""
