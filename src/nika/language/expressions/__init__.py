"""The dialect of CEL that is written inside `${{ }}`: its syntax tree, parser and evaluator."""
