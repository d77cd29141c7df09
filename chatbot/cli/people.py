"""`chatbot invite` and `chatbot owner`: links for named visitors, and for the owner's page."""

import argparse
from typing import TYPE_CHECKING

from chatbot.cli.running import with_service
from chatbot.errors import SetupError

if TYPE_CHECKING:
    from chatbot.service import Service


def add_invite_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="with none, lists who is invited")
    _add_url(parser)
    only = parser.add_mutually_exclusive_group()
    only.add_argument(
        "--daily", default="", metavar="BUDGET", help="each one's own, such as 50k (tokens) or '2 CNY'"
    )
    only.add_argument("--reissue", action="store_true", help="replace their links; history and budget stay")
    only.add_argument("--revoke", action="store_true", help="end their links")


def add_owner_arguments(parser: argparse.ArgumentParser) -> None:
    _add_url(parser)


def _add_url(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="the app's address (default: http://127.0.0.1: and its port)")


def run(arguments: argparse.Namespace) -> None:
    with_service(_invite if arguments.command == "invite" else _owner, arguments)


async def _invite(service: "Service", arguments: argparse.Namespace) -> None:
    from chatbot.people.secrets import link_to

    address, names = _address(arguments), arguments.names
    if not names and (arguments.daily or arguments.reissue or arguments.revoke):
        raise SetupError("Give at least one name.")
    if not names:
        invited = (await service.roster()).invites
        print("\n".join(each.name + "\trevoked" * each.revoked for each in invited) or "Nobody is invited.")
    elif arguments.revoke:
        print("Revoked", ", ".join(each.name for each in await service.revoke(names)))
    else:
        making = service.reissue(names) if arguments.reissue else service.invite(names, arguments.daily)
        for link in await making:
            print(link.name, link_to(address, link.secret), sep="\t")


async def _owner(service: "Service", arguments: argparse.Namespace) -> None:
    print(await service.owner_link(_address(arguments)))


def _address(arguments: argparse.Namespace) -> str:
    from chatbot.server.hosts import configured_port, host_in

    address = arguments.url or f"http://127.0.0.1:{arguments.port or configured_port()}"
    host_in(address)
    return address
