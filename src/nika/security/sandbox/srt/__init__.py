"""The sandbox for macOS, and for Linux without a recent Landlock: Anthropic's `srt`, over Seatbelt or bubblewrap.

Its rules are fixed paths, and no broker checks the calls. So it refuses the permits that fixed paths cannot express.
"""
