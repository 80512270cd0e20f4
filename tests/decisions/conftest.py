from support.decisions import decide  # noqa: F401
