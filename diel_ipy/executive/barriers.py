"""The barriers that span a group's members, or a run's groups."""

from __future__ import annotations

from collections import Counter, defaultdict

from diel_ipy.executive.facts import Address
from diel_ipy.executive.members import Member
from diel_ipy.executive.messages import Reply
from diel_ipy.workflow.plan import Plan


class Barriers:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._tickets: dict[tuple[str, int], dict[Address, int]] = defaultdict(dict)
        self._whole_members: Counter[tuple[str, int]] = Counter()
        self.scopes: dict[Address, str] = {}
        """The barrier that each waiting worker is at."""

    def arrive(
        self, member: Member, worker: Address, ticket: int, scope: str
    ) -> list[tuple[Address, Reply]]:
        """Note an arrival, and return the replies that let everyone go if it was the last."""
        group = member.ring.key.group
        self._tickets[scope, group][worker] = ticket
        self.scopes[worker] = scope
        if any(self.scopes.get(mate) != scope for mate in member.ring.workers):
            return []
        self._whole_members[scope, group] += 1
        whole = [
            number
            for (kind, number), members in self._whole_members.items()
            if kind == scope and members == self._plan.groups[number].members
        ]
        if group not in whole or (scope == "all" and self._absent(whole)):
            return []
        replies = []
        for number in whole if scope == "all" else [group]:
            del self._whole_members[scope, number]
            for waiter, its_ticket in self._tickets.pop((scope, number)).items():
                del self.scopes[waiter]
                replies.append((waiter, Reply(its_ticket, [])))
        return replies

    def leave(self, member: Member, worker: Address) -> None:
        """Forget a rank that was stopped while it waited."""
        if (scope := self.scopes.get(worker)) is not None:
            group = member.ring.key.group
            if all(self.scopes.get(mate) == scope for mate in member.ring.workers):
                self._whole_members[scope, group] -= 1
            del self.scopes[worker], self._tickets[scope, group][worker]

    def workers_needed(self) -> int:
        """Return how many workers it takes for all who meet at the barriers in use to run."""
        needed = 0
        for (scope, group), tickets in self._tickets.items():
            weights = [
                other.width * other.members
                if number == group or (scope == "all" and not self._plan.ordered(number, group))
                else 0
                for number, other in enumerate(self._plan.groups)
            ]
            needed = max(needed, self._plan.width(weights) if tickets else 0)
        return needed

    def _absent(self, present: list[int]) -> bool:
        """Whether a group is missing that could run beside all those that are present."""
        return any(
            not any(number == other or self._plan.ordered(number, other) for other in present)
            for number in range(len(self._plan.groups))
        )
