"""The rules that can reject a workflow, one per module. `rule_selection` lists them, and says when each applies."""
