"""Commands run in this process, for the scripts that measure accuracy."""

import contextlib
import io
import json
import tempfile

from longtail.cli.main import main


def run(*words: object) -> str:
    """What the command prints. Its notices are shown only if it fails."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(word) for word in words])
    if status:
        raise SystemExit(err.getvalue())
    return out.getvalue()


def metrics_of(words: list[str], seed: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        printed = run("train", *words, "--seed", seed, "--json", "-o", f"{folder}/model")
    return json.loads(printed)["metrics"]
