"""One run of `longtail train` in this process, for the scripts that measure accuracy."""

import contextlib
import io
import json
import tempfile

from longtail.cli.main import main


def metrics_of(words: list[str], seed: int) -> dict:
    out, err = io.StringIO(), io.StringIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        status = main(["train", *words, "--seed", str(seed), "--json", "-o", f"{folder}/model"])
    if status:
        raise SystemExit(err.getvalue())
    return json.loads(out.getvalue())["metrics"]
