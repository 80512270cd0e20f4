"""Reads PDF, Word, PowerPoint and spreadsheet files. The parsers run only in worker processes."""
