"""The Linux sandbox: Landlock, a seccomp filter, and a broker thread in the engine.

Landlock confines files and TCP. The filter denies what Landlock does not cover, and sends some system calls to the
broker, which performs for the process what the permits allow but Landlock cannot express.
"""
