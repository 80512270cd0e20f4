"""Times the engine against its targets. See docs/performance.md."""
