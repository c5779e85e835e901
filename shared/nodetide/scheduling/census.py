"""How many pods of each tally are on each node, counted only once somebody asks."""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

from nodetide.model.pods import PodShape
from nodetide.scheduling.arrays import IntArray, Mask, Where
from nodetide.scheduling.node_counts import NodeCounts
from nodetide.scheduling.roster import Roster, Tally, counts_terminating


class _Move(NamedTuple):
    """The head of a list that forks share, since it never changes."""

    where: Where
    sign: int
    terminating: bool
    earlier: _Move | None


def _oldest_first(move: _Move | None) -> list[_Move]:
    moves = []
    while move is not None:
        moves.append(move)
        move = move.earlier
    return moves[::-1]


class Census:
    def __init__(self, roster: Roster, size: int) -> None:
        self.roster = roster
        self._size = size
        self._moves: dict[int, _Move] = {}
        self._counts: dict[Tally, NodeCounts] = {}

    def resized(self, size: int) -> Census:
        """An independent copy."""
        census = copy(self)
        census._size = size
        census._moves = dict(self._moves)
        census._counts = dict(self._counts)
        return census

    def add(self, shape: PodShape, where: Where, sign: int, terminating: bool) -> None:
        number = self.roster.number(shape)
        move = self._moves[number] = _Move(where, sign, terminating, self._moves.get(number))
        for tally in self.roster.tallies(number):
            if (counts := self._counts.get(tally)) is not None:
                self._counts[tally] = self._after(move, tally, counts)

    def counts(self, tally: Tally) -> IntArray:
        """Pods on removed nodes are included. The array must not be written to, or kept."""
        return self._current(tally).array(self._size)

    def occupied(self, tally: Tally) -> Mask:
        """A new array of the nodes that have such a pod, removed nodes included."""
        return self._current(tally).occupied(self._size)

    def _current(self, tally: Tally) -> NodeCounts:
        counts = self._counts.get(tally)
        if counts is None:
            counts = self.roster.first_counts(tally)
            for number in self.roster.members(tally):
                for move in _oldest_first(self._moves.get(number)):
                    counts = self._after(move, tally, counts)
            self._counts[tally] = counts
        return counts

    def _after(self, move: _Move, tally: Tally, counts: NodeCounts) -> NodeCounts:
        if move.terminating and not counts_terminating(tally):
            return counts
        return counts.plus(move.where, move.sign, self._size)
