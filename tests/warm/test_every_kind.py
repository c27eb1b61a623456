"""Each kind of saved layer, warmed and then served. `make test-warm` runs this."""

import pytest

from warm.service import MODELS, save
from warming import fill, serve


@pytest.mark.parametrize("name", MODELS)
def test_a_warmed_service_compiles_and_writes_nothing(name, tmp_path):
    save(name, path := str(tmp_path / "model"))
    fill(tmp_path / "kernels", path)
    requests = f"from warm.service import answer; answer({name!r}, {path!r})"
    assert serve(tmp_path / "kernels", requests) == ""
