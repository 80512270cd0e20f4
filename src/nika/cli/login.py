"""`nika login`: signs in to a remote MCP server with OAuth."""

import argparse
import asyncio

from nika.cli.exit_status import ExitStatus
from nika.errors import UsageError
from nika.project.settings import load_project
from nika.tools.mcp.config import load_server


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("server", metavar="SERVER", help="the name of a server with a `url` in .mcp.json")
    parser.add_argument("--logout", action="store_true", help="revoke and delete the stored tokens")
    parser.add_argument("--config", metavar="DIR", help="read the server's entry from this directory")


def run(args: argparse.Namespace) -> int:
    from nika.tools.mcp.oauth import SignIn

    name = args.server
    server = load_server(name, load_project(config=args.config), register_secret=lambda secret: None)
    sign_in = SignIn(name, server.url)
    if args.logout:
        if not sign_in.exists:
            print(f"You are not signed in to `{name}`.")
        elif asyncio.run(sign_in.delete()):
            print(f"Signed out of `{name}`.")
        else:
            print(f"Deleted the tokens for `{name}`. Its server did not revoke them; do that in your account there.")
        return ExitStatus.OK
    if not server.supports_sign_in:
        raise UsageError(
            "NIKA-MCP-001", f"`nika login` needs the entry of `{name}` to have a `url` and no `Authorization` header."
        )
    asyncio.run(sign_in.create())
    if sign_in.is_encrypted:
        print(f"Signed in to `{name}`. The tokens are encrypted with a key in the system keyring.")
    else:
        print(f"Signed in to `{name}`. There is no keyring, so the tokens are unencrypted, readable only by you, in")
        print(f"  {sign_in.directory}")
    return ExitStatus.OK
