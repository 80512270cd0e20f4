"""The state directory, `.nika/state/NAME/`, in which the workflow NAME keeps files from one run to the next."""


def get_state_directory(workflow_name: str) -> str:
    """Return the state directory of the workflow `workflow_name`, relative to the project's root."""
    return f".nika/state/{workflow_name}"


def is_state_path(path: str) -> bool:
    """Whether a path or pattern is in a `.nika/state` directory, at any depth. Some file systems ignore case."""
    return "/.nika/state/" in f"/{path}/".casefold()


def is_own_state_grant(entry: str, workflow_name: str) -> bool:
    """Whether the permit `entry` names the state directory of `workflow_name`, or paths in it, in normal form."""
    path = entry.removeprefix("./").removesuffix("/")
    is_normal = {"", ".", ".."}.isdisjoint(path.split("/")) and "${{" not in path
    is_literal_name = {"/", "*", "?", "["}.isdisjoint(workflow_name)
    return is_normal and is_literal_name and f"{path}/".startswith(f"{get_state_directory(workflow_name)}/")
