"""The implementations of `EffectExecutor`: the real one, and the one that `nika test` uses."""
