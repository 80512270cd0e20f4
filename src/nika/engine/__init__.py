"""The deterministic core of a run. It performs no I/O, reads no clock and draws no random number by itself.

All of those go through an `EffectExecutor`, so the same code runs in this process and inside a Temporal workflow.
"""
