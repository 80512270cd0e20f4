from nika.cli.main import run_script

run_script()
