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
    """Run the program in this process; text is split into words. It must exit with `status`."""

    def run(*arguments, status=0):
        words = [each.split() if isinstance(each, str) else [str(each)] for each in arguments]
        outcome = Outcome(main([word for some in words for word in some]), *capfd.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run
