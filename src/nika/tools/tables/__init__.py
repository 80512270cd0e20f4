"""Reads and writes tables: CSV, TSV, JSON Lines and workbooks. Ambiguous input is an error, never a guess."""
