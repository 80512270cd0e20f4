"""The permits, budgets and filters in force at one point of a run."""

from msgspec import Struct
from msgspec.structs import replace

from nika.engine.budget import Account
from nika.language.model import Fence
from nika.language.permits import Permits
from nika.language.resource_limits import DEFAULT_RESOURCE_LIMITS, ResourceLimits


class EffectivePolicy(Struct, frozen=True):
    """Entering a task or a child workflow can only add restrictions to a policy.

    Attributes:
        permits: The intersection of all enclosing permits.
        tool_permits: Each enclosing permits block. A tool must be admitted by all, as globs cannot be intersected.
        accounts: Every budget that a call is charged to.
    """

    permits: Permits
    tool_permits: tuple[Permits, ...]
    accounts: tuple[Account, ...] = ()
    deny_prompt: tuple[str, ...] = ()
    deny_answer: tuple[str, ...] = ()
    resource_limits: ResourceLimits = DEFAULT_RESOURCE_LIMITS

    def restrict_permits(self, permits: Permits, root: str) -> EffectivePolicy:
        """Return this policy with only what `permits` also admits. Relative paths start at `root`."""
        return replace(self, permits=self.permits.intersect(permits, root), tool_permits=(*self.tool_permits, permits))

    def add_limits(self, fence: Fence, account: Account | None) -> EffectivePolicy:
        """Return this policy with the filters and resource limits of `fence`, and with `account` if it has a budget."""
        return replace(
            self,
            accounts=(*self.accounts, account) if account else self.accounts,
            deny_prompt=self.deny_prompt + fence.deny_prompt,
            deny_answer=self.deny_answer + fence.deny_answer,
            resource_limits=self.resource_limits.intersect(fence.resources)
            if fence.resources
            else self.resource_limits,
        )
