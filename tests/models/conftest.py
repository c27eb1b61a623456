import pytest
import torch

import longtail as lt


@pytest.fixture
def reload(tmp_path):
    def through_a_file(layer):
        lt.save_model({"layer": layer}, tmp_path / "model")
        lt.save_model(lt.load_model(tmp_path / "model"), tmp_path / "again")
        return lt.load_model(tmp_path / "again")["layer"]

    torch.manual_seed(0)
    return through_a_file
