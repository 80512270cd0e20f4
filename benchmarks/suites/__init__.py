"""The benchmark suites. Each module defines one `SUITE`."""
