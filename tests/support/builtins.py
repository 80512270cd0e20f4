"""Calls a built-in tool as a run does: validates its arguments, then runs its declared implementation."""

import asyncio
import os
from pkgutil import resolve_name

import pytest

from nika.catalog.tools import TOOLS
from nika.catalog.tools.arguments import validate_arguments
from nika.errors import NikaError
from nika.language.permits import Permits
from nika.project.settings import Project
from nika.tools.context import EffectContext, create_standalone_context


class Builtins:
    """Calls tools by their name without `nika:`. `grant` sets further fields of the effect's context."""

    def __init__(self, root="/", *, read=("./**",), write=("./**",), config=None, **grant):
        root, config = os.path.realpath(root), os.path.realpath(config or root)
        permits = Permits(read=tuple(read), write=tuple(write))
        self.context = create_standalone_context(
            Project(root=root, config=config), EffectContext(permits=permits, **grant)
        )

    async def call_async(self, name, /, **args):
        """Call the tool in the running event loop. `source=` stands for `from`, which Python reserves."""
        args = {"from" if key == "source" else key: value for key, value in args.items()}
        tool = TOOLS[f"nika:{name}"]
        for error in validate_arguments(tool, args):
            raise NikaError(error.code, error.message)
        return await resolve_name(tool.implementation)(args, self.context)

    def __call__(self, name, /, **args):
        return asyncio.run(self.call_async(name, **args))

    def get_error(self, name, /, **args):
        """Return the code and message of a call that must fail."""
        with pytest.raises(NikaError) as raised:
            self(name, **args)
        assert raised.value.category != "internal_error", f"{raised.value.code} is not declared"
        return str(raised.value)
