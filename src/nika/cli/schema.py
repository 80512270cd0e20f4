"""`nika schema`: the JSON Schema of a workflow file, generated from the parser's own key tables."""

import argparse
import json
from typing import Any

from nika.cli.exit_status import ExitStatus
from nika.language.parser.workflow_keys import build_workflow_schema
from nika.project.settings import build_settings_parser


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--settings", action="store_true", help="print the schema of nika.yaml instead")


def run(args: argparse.Namespace) -> int:
    schema: dict[str, Any] = {"$schema": "http://json-schema.org/draft-07/schema#"}
    if args.settings:
        schema |= {"title": "Nika project settings", **build_settings_parser().build_schema()}
    else:
        schema |= build_workflow_schema()
    print(json.dumps(schema, indent=2))
    return ExitStatus.OK
