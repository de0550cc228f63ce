"""A long run whose output is redirected prints a line of progress at intervals."""

from types import SimpleNamespace

from synthwright.cli import console


def test_create_progress_logger_redirected_prints_once_per_interval(monkeypatch, capsys):
    seconds = iter([0, 10, 300, 310, 660])
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    log_progress = console.create_progress_logger()
    for completed in range(1, 5):
        log_progress("Drawing blocks", completed, 10)
    assert capsys.readouterr().out.splitlines() == [
        "After 5 min: Drawing blocks, 20%",
        "After 11 min: Drawing blocks, 40%",
    ]
