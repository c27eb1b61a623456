import pytest

import longtail as lt
from ascendc.modelled import modelled_npu
from longtail.runtime.chips import CHIPS


@pytest.fixture(params=[chip.name for chip in CHIPS])
def npu(request):
    """Each chip's model in turn, with Ascend C chosen and no Triton."""
    with modelled_npu(request.param) as on, lt.use_backend("ascendc"):
        yield on
