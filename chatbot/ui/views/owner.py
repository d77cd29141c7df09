"""The owner's page: who has spent what of which budget. It holds no title and no message."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from chatbot.billing.allowances import APP
from chatbot.billing.remaining import RemainingBudget
from chatbot.billing.reports import Days, UsageRow, added
from chatbot.locales import Language, say_notice
from chatbot.models.prices import format_cost
from chatbot.people.invites import Link
from chatbot.people.secrets import link_to
from chatbot.service import Service
from chatbot.ui.head import static
from chatbot.ui.views.templates import render, text

SHOWN_UNNAMED = 30  # of the visitors without an invite: those who used the most


@dataclass(frozen=True, slots=True)
class Person:
    id: str
    name: str
    invited: bool
    revoked: bool
    standing: RemainingBudget
    spent: list[UsageRow]  # by model
    running: int


def shell(language: Language, has_password: bool) -> str:
    style, script = static("owner/page.css"), static("owner/page.js")
    return render("owner_shell", language, has_password=has_password, style=style, script=script)


async def overview(service: Service, language: Language, monthly: bool) -> str:
    """Days are UTC's, as the budgets' are."""
    today = datetime.now(UTC).date()
    days = Days(today.replace(day=1) if monthly else today, today, UTC)
    roster, rows = await service.roster(), await service.usage(["visitor", "model"], days)
    spent, by_model = defaultdict(list), defaultdict(list)
    for row in rows:
        spent[row.key[0]].append(row)
        by_model[row.key[1]].append(row)

    invites = {each.visitor: each for each in roster.invites}
    unnamed = sorted(
        {*spent, *roster.running} - {*invites, ""},
        key=lambda each: (-sum(row.sums.tokens for row in spent.get(each, ())), each),
    )
    shown = [*invites, *unnamed[:SHOWN_UNNAMED]]
    standings = await service.budgets(shown)

    def name(visitor_id: str) -> str:
        if visitor_id in invites:
            return invites[visitor_id].name
        return (
            text(language, "owner.visitor", id=visitor_id[:8])
            if visitor_id
            else text(language, "owner.unknown")
        )

    def cost(row: UsageRow) -> str:
        if row.currency:
            return format_cost(row.sums.cost, row.currency)
        return text(language, "owner.free" if row.free else "owner.unpriced")

    people = [
        Person(
            each,
            name(each),
            each in invites,
            each in invites and invites[each].revoked,
            standings[each],
            spent[each],
            roster.running[each],
        )
        for each in shown
    ]
    return render(
        "owner",
        language,
        app_id=APP,
        app=standings[APP],
        invite_only=service.is_invite_only(),
        running=roster.running.total(),
        people=people,
        more_people=len(unnamed[SHOWN_UNNAMED:]),
        models=[(model, row) for model in sorted(by_model) for row in added(by_model[model])],
        totals=added(rows),
        cost=cost,
        refusals=[(each, name(each.visitor), say_notice(each.notice, language)) for each in roster.refusals],
    )


def links(language: Language, made: Sequence[Link], address: str) -> str:
    return render(
        "owner_links", language, lines=[f"{each.name}\t{link_to(address, each.secret)}" for each in made]
    )
