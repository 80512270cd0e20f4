"""Declarations without behaviour: error codes, hints, tools, providers and prices, and how messages format values."""
