from dataclasses import dataclass

import pytest

from longtail.cli.main import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def longtail(capfd):
    """Run the program in this process. It must exit with `status`."""

    def run(*arguments, status=0):
        outcome = Outcome(main([str(argument) for argument in arguments]), *capfd.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run
