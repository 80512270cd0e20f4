"""`nika:search`: ranks the passages of permitted files by BM25, fused with the embedded encoder if it is installed."""
