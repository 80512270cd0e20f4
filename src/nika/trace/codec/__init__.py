"""The stored form of a trace (`trace_format: 2`). No other package knows stored kinds or field names."""
