import asyncio

import pytest

from nika.tools.context import RunResources


class Resource:
    def __init__(self, name, closed_names, error=None):
        self.name, self.closed_names, self.error = name, closed_names, error

    async def aclose(self):
        self.closed_names.append(self.name)
        if self.error:
            raise self.error


@pytest.mark.parametrize("error_type", [OSError, asyncio.CancelledError])
def test_failure_to_close_one_resource_does_not_skip_the_others(error_type):
    resources, closed_names = RunResources(), []
    resources.get_or_create("first", lambda: Resource("first", closed_names))
    resources.get_or_create("failing", lambda: Resource("failing", closed_names, error_type()))
    resources.get_or_create("last", lambda: Resource("last", closed_names))
    with pytest.raises(error_type):
        asyncio.run(resources.aclose())
    assert closed_names == ["last", "failing", "first"]
