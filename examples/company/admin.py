"""An operator's commands. Run them with the gateway's environment.

python -m examples.company.admin COMMAND
"""

import argparse
import asyncio
import getpass
import secrets
import sys
from decimal import Decimal

import msgspec
import structlog

import svir

from . import audit
from .budgets import Budgets, Team, spending_store
from .callers import Key, digest_of
from .settings import WatchedFile, folder


def new_key(name: str, team: str) -> str:
    """Make a key, in place of any with that name. Only its hash is kept."""
    check_team(team, WatchedFile("teams.json", Team))
    key = f"gw-{secrets.token_urlsafe(32)}"  # The prefix lets a scanner find one that has leaked.
    keys = WatchedFile("keys.json", Key).entries if (folder() / "keys.json").exists() else {}
    record("key made", user=f"key:{name}", team=team)
    write_keys(keys | {name: Key(team, digest_of(key))})
    return key


def revoke(name: str) -> None:
    keys = WatchedFile("keys.json", Key).entries
    if keys.pop(name, None) is None:
        raise svir.ConfigError(f"keys.json has no key named {name!r}.")
    write_keys(keys)
    record("key revoked", user=f"key:{name}")


def write_keys(keys: dict[str, Key]) -> None:
    """Replace the file in one step, so that no worker sees half of it."""
    draft = folder() / f"keys.json.{secrets.token_hex(4)}"
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(keys)) + b"\n")
    draft.replace(folder() / "keys.json")


async def status() -> None:
    async with spending_store() as store:
        budgets = Budgets(store)
        for name, team in budgets.teams.entries.items():
            now = await budgets.limit.status(name)
            print(f"{name}: ${now.settled:f} settled and ${now.reserved:f} reserved of ${team.usd}")


async def adjust(team: str, usd: Decimal, reason: str) -> None:
    async with spending_store() as store:
        budgets = Budgets(store)
        check_team(team, budgets.teams)
        # The store stops a refund at zero, and the audit trail would then disagree with it.
        if (settled := (await budgets.limit.status(team)).settled) + usd < 0:
            raise svir.ConfigError(f"{team} has spent only ${settled:f} this month.")
        await budgets.limit.adjust(team, usd)
    amount, id = audit.as_text(usd), secrets.token_hex(12)
    record("spending adjusted", adjustment_id=id, team=team, usd=amount, reason=reason)


def check_team(team: str, teams: WatchedFile[Team]) -> None:
    if team not in teams.entries:
        raise svir.ConfigError(f"teams.json has no team named {team!r}.")


def record(event: str, **fields: str) -> None:
    (folder() / "audit").mkdir(exist_ok=True)
    audit.record(event, operator=getpass.getuser(), **fields)


def dollars(text: str) -> Decimal:
    float(text)  # Raises the ValueError that argparse reports, as for "1,000" or "$5".
    if not (amount := Decimal(text)).is_finite():
        raise ValueError(text)
    return amount


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    making = commands.add_parser("key", help="print a new key, in place of any with that name")
    making.add_argument("name")
    making.add_argument("team")
    commands.add_parser("revoke", help="remove a key").add_argument("name")
    commands.add_parser("status", help="show each team's spending this month")
    adjusting = commands.add_parser("adjust", help="add to a team's spending, or refund some")
    adjusting.add_argument("team")
    adjusting.add_argument("usd", type=dollars)
    adjusting.add_argument("reason")
    options = parser.parse_args()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # Only the trail is kept.
    try:
        match options.command:
            case "key":
                print(new_key(options.name, options.team))
            case "revoke":
                revoke(options.name)
            case "status":
                asyncio.run(status())
            case "adjust":
                asyncio.run(adjust(options.team, options.usd, options.reason))
    except (svir.Error, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
