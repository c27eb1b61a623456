import numpy as np
import torch

import longtail as lt
from longtail.cli.main import main
from longtail.workflows.doctor import checks, facts


def test_it_describes_the_machine_and_checks_every_operator(capsys):
    assert main(["doctor", "--device", "cpu"]) == 0
    printed = capsys.readouterr().out
    for fact in ("longtail " + lt.__version__, "Vector unit", "Threads", "Kernel cache", "Devices"):
        assert fact in printed
    assert printed.count(" ok\n") == sum("cpu" in check.kinds for check in checks.CHECKS.values())


def test_the_versions_include_what_cuda_c_depends_on(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(facts.metadata, "version", lambda name: "1.2")
    versions = facts.facts()["Versions"]
    assert versions.endswith("cuda-core 1.2, cuda-bindings 1.2, torch's CUDA 13.0")


def test_a_wrong_result_fails_and_the_other_checks_still_run(capsys, monkeypatch):
    monkeypatch.setattr(lt, "unique", lambda ids: np.unique(ids, True, True))
    for name in set(checks.CHECKS) - {"unique", "SlotTable"}:
        monkeypatch.delitem(checks.CHECKS, name)
    assert main(["doctor", "--device", "cpu"]) == 1
    printed = capsys.readouterr()
    assert (printed.out.count("FAILED"), printed.out.count(" ok\n")) == (1, 1)
    assert "1 of the checks failed" in printed.err


def test_a_device_that_is_not_there(capsys):
    for command in ("doctor", "branches"):
        assert main([command, "--device", "cuda:99"]) == 1
        assert "there is no device cuda:99" in capsys.readouterr().err
