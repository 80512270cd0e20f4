"""Worker processes for operations that cannot be interrupted, or that may exhaust memory."""
