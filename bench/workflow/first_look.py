"""A long sweep's first leaderboard, shown as soon as it has its core encodings."""

from bench.defaults import CORE_ENCODINGS
from bench.report.leaderboard import leaderboard_table
from bench.terminal import say
from bench.workflow.folder import OutputFolder
from bench.workflow.plan import Plan

_LONG_SWEEP = 20
"""With fewer runs still to come, the last tables are near enough."""


class FirstLook:
    def __init__(self, planned: Plan, folder: OutputFolder) -> None:
        core = [run for run in planned.finals_left if run.method.name in CORE_ENCODINGS]
        self._awaited = [run for run in core if run.table is core[0].table]
        trained = sum(not run.method.is_rival for run in planned.finals_left)
        if trained - len(self._awaited) < _LONG_SWEEP or planned.finals_record.study:
            self._awaited = []
        self._request = planned.finals_record
        self._folder = folder

    def show_if_ready(self) -> None:
        ids = {run.spec.run_id for run in self._awaited}
        if not ids or not all(map(self._folder.store.result, ids)):
            return
        self._awaited = []
        tables = self._folder.publish(with_page=False)
        for board in tables.leaderboards_of(self._request):
            if any(record.id in ids for record in board.records):
                table = leaderboard_table(board, tables.audit_of(board.setup))
                say(f"A first look, while the other runs go on:\n\n{table.text()}")
