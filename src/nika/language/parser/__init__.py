"""Converts a YAML tree to a `Workflow`. `nika.language.loader` is the entry point.

The `*_keys` modules declare every key with the parsers of `node_parsers` and `blocks`. `workflow`, `tasks` and `verbs`
build the model from the accepted values, `list_form` lowers the older syntax, and `edges` links the tasks.
"""
