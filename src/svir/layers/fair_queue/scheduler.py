"""Which call of a FairQueue goes next. This is start-time fair queueing, counted in tokens.

Each key has a count of the tokens that it has used, divided by its weight, and the lowest count
goes next. The floor is the count that a key had when it last got a slot. A key that begins to wait
is lifted to the floor, so it earns no credit for the time that it was away, and keeps any debt.

Keys that are used once would all start at the same floor, and keep a key with a debt waiting for
ever. So their tokens raise the floor too, as if all new keys were one. That rise stops just above
the lowest waiting count, or a key that came next would have to wait for the others to catch up.
"""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Literal, cast

from svir.layers._helpers.wait_queue import Waiter
from svir.layers.fair_queue.accounts import Account, ByQueueLength, ByUsage

_MAX_IDLE_KEYS = 4096

# Counts are integers. In a float, one call with a tiny weight would round all later ones away.
_FRACTION_BITS = 64


class Ticket(Waiter):
    """One call's place in the queue, and later its slot."""

    account: Account

    def __init__(self, key: Hashable, weight: float, estimate: int) -> None:
        super().__init__()
        self.key, self.weight, self.estimate = key, weight, estimate
        self.state: Literal["waiting", "running", "rejected"] = "waiting"
        self.charged = 0
        self.is_from_new_key = False

    def cost_of(self, tokens: int) -> int:
        """Weigh the tokens. No call is free, or a key could keep its turn for ever."""
        numerator, denominator = self.weight.as_integer_ratio()
        return max((max(tokens, 1) * denominator << _FRACTION_BITS) // numerator, 1)


class Scheduler:
    """The slots and the waiting calls of one process. Any thread may call its public methods."""

    def __init__(self, limit: int, max_waiting: int | None) -> None:
        self._limit, self._max_waiting = limit, max_waiting
        self._lock = threading.RLock()
        self.running = self.waiting = 0
        self._floor = 0
        self._highest_start = 0  # The floor, without the rise that new keys cause.
        self._active: dict[Hashable, Account] = {}
        self._idle: OrderedDict[Hashable, Account] = OrderedDict()
        # An account with calls waiting is in one of these two, and in `_by_length`.
        self._from_floor = ByUsage()
        self._in_debt = ByUsage()
        self._by_length = ByQueueLength()

    def enter(self, ticket: Ticket) -> None:
        """Give the ticket a slot, put it in the queue, or reject it."""
        with self._lock:
            has_slot = self.running < self._limit
            if not has_slot and not self._make_room(ticket.key):
                ticket.state = "rejected"
                return
            account = ticket.account = self._activate(ticket.key)
            if not account.queue:
                account.used = max(account.used, self._floor)
            if has_slot:
                self._start(ticket)
            else:
                self._enqueue(ticket)

    def reject_if_waiting(self, ticket: Ticket) -> None:
        with self._lock:
            if ticket.state == "waiting":
                ticket.state = "rejected"
                ticket.account.queue.leave(ticket)
                self._dequeued(ticket.account)
                self._retire_if_idle(ticket.account)

    def finish(self, ticket: Ticket, tokens: int | None = None) -> None:
        """End a call in any state. `tokens`, if they are known, replace its estimate."""
        with self._lock:
            self.reject_if_waiting(ticket)
            if ticket.state != "running":
                return
            self.running -= 1
            ticket.account.running -= 1
            if tokens is not None:
                self._charge(ticket, tokens)
            self._retire_if_idle(ticket.account)
            self._start_next()

    def _make_room(self, key: Hashable) -> bool:
        """Return whether a call may wait. A full queue rejects a call of the key with the most."""
        if self._max_waiting is None or self.waiting < self._max_waiting:
            return True
        own_length = len(self._active[key].queue) if key in self._active else 0
        if own_length + 1 >= self._by_length.greatest_length:
            return False
        newest = cast(Ticket, self._by_length.longest().queue.last)
        self.reject_if_waiting(newest)
        newest.wake()
        return True

    def _enqueue(self, ticket: Ticket) -> None:
        account = ticket.account
        if not account.queue:
            (self._in_debt if account.used > self._floor else self._from_floor).add(account)
        account.queue.join(ticket)
        self.waiting += 1
        self._by_length.move(account, len(account.queue) - 1)

    def _dequeued(self, account: Account) -> None:
        self.waiting -= 1
        self._by_length.move(account, len(account.queue) + 1)
        if not account.queue:
            self._from_floor.discard(account)
            self._in_debt.discard(account)

    def _start_next(self) -> None:
        account, debtor = self._from_floor.least(), self._in_debt.least()
        if debtor and (account is None or account.used > self._rank_of(debtor)):
            account = debtor
        if account:
            ticket = cast(Ticket, account.queue.first)
            account.queue.leave(ticket)
            self._dequeued(account)
            self._start(ticket)
            ticket.wake()

    def _rank_of(self, debtor: Account) -> int:
        """Return the count with which a key in debt competes against the keys from the floor.

        Estimates that were too high raise the floor, and their refunds then take their key below
        it. A key that has only just begun to wait should not have to wait for those refunds.
        """
        return max(debtor.used, self._highest_start)

    def _start(self, ticket: Ticket) -> None:
        account = ticket.account
        ticket.state = "running"
        ticket.is_from_new_key, account.is_new = account.is_new, False
        self.running += 1
        account.running += 1
        self._highest_start = max(self._highest_start, account.used)
        self._floor = max(self._floor, account.used)
        self._charge(ticket, ticket.estimate)

    def _charge(self, ticket: Ticket, tokens: int) -> None:
        """Make `tokens` the whole charge for a call, in place of what it was charged before."""
        account = ticket.account
        change = ticket.cost_of(tokens) - ticket.charged
        ticket.charged += change
        account.used += change
        if change and account.queue:
            self._from_floor.discard(account)
            self._in_debt.add(account)
        if ticket.is_from_new_key and (debtor := self._in_debt.least()) and debtor is not account:
            self._floor = max(self._floor, min(self._floor + change, self._rank_of(debtor) + 1))

    def _activate(self, key: Hashable) -> Account:
        if key not in self._active:
            self._active[key] = self._idle.pop(key) if key in self._idle else Account(key)
        return self._active[key]

    def _retire_if_idle(self, account: Account) -> None:
        if not account.running and not account.queue:
            self._idle[account.key] = self._active.pop(account.key)
            if len(self._idle) > _MAX_IDLE_KEYS:
                self._idle.popitem(last=False)
