"""Run-time enforcement: file and network guards, secret redaction, content filters and the process sandbox."""
