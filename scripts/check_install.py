"""Install a built wheel and a git URL with each extra, and run that extra's first example.

python scripts/check_install.py [EXTRA ...]

It needs uv beside this Python. The git URL holds only what is committed.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UV = [sys.executable, "-m", "uv", "--quiet"]
# Each extra, and the page under docs/ that has its first example.
PAGES = {
    "none": "hashing.md",
    "torch": "embeddings.md",
    "pyg": "pyg.md",
    "onnx": "torch.md",
    "plot": "commands.md",
    "sklearn": "sklearn.md",
    "mindspore": "mindspore.md",
    "cuda": "devices.md",
    "ascend": "ascend.md",
    "ascend-triton": "ascend.md",
}
# Without a device, an example runs on the CPU and never loads these.
DEVICE_MODULES = {
    "cuda": "longtail.backends.triton.backend, longtail.backends.triton.cuda, cuda.core",
    "ascend": "longtail.backends.ascendc.backend",
    "ascend-triton": "longtail.backends.triton.backend",
}


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True)


def build(folder: Path) -> Path:
    """Build the sdist and, from it, the wheel. Each must hold the tracked source and no more."""
    output(*UV, "build", "--python", sys.executable, "--out-dir", folder)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    source = set(output("git", "ls-files", "src").splitlines())
    with tarfile.open(sdist) as tar, zipfile.ZipFile(wheel) as zipped:
        in_sdist = {name.partition("/")[2] for name in tar.getnames()}
        in_wheel = {re.sub(r"^.*\.dist-info/", "", n) for n in zipped.namelist()}
    sdist_notes = {".gitignore", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
    wheel_notes = {"METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE"}
    package = {name.removeprefix("src/") for name in source}
    if wrong := (in_sdist ^ (source | sdist_notes)) | (in_wheel ^ (package | wheel_notes)):
        sys.exit(f"missing from the sdist or wheel, or there without need: {sorted(wrong)}")
    return wheel


def first_example(extra: str, folder: Path) -> list[str]:
    """Write what the example reads into `folder`, and return the command that runs it."""
    page = (ROOT / "docs" / PAGES[extra]).read_text()
    if extra == "plot":
        rows = "".join(f"{i},{i % 7:08x}\n" for i in range(100))
        (folder / "train.csv").write_text("id,device_ip\n" + rows)
        return shlex.split(re.findall(r"^longtail .*--plot.*", page, re.MULTILINE)[0])
    code = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[0]
    if extra in DEVICE_MODULES:
        code += f"import {DEVICE_MODULES[extra]}\n"
    (folder / "example.py").write_text(code)
    return ["python", "example.py"]


def check(extra: str, url: str, scratch: Path) -> bool:
    venv = scratch / "venv"
    environment = {
        **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
        "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),  # It outlives each environment.
    }
    environment.setdefault("LONGTAIL_CACHE_DIR", str(scratch / "kernels"))
    extras = {"none": "", "ascend-triton": "[ascend,ascend-triton]"}.get(extra, f"[{extra}]")
    install = [*UV, "pip", "install", "--python", str(venv), f"longtail{extras} @ {url}"]
    if extra.startswith("ascend"):
        # PyPI's torch stands in for the CPU build, which brings no Triton. torch_npu needs that
        # build and CANN, so it is installed but not loaded.
        (scratch / "excludes.txt").write_text("triton\n")
        install += ["--excludes", str(scratch / "excludes.txt")]
        environment["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        program, *arguments = first_example(extra, Path(folder))
        commands = [
            [*UV, "venv", "--clear", "--python", sys.executable, str(venv)],
            install,
            [str(venv / "bin" / program), *arguments],
        ]
        for command in commands:
            if subprocess.run(command, cwd=folder, env=environment).returncode:
                return False
    installed = sorted(path.stem for path in venv.glob("lib/*/site-packages/*.dist-info"))
    print("Ran with", *installed, flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*", default=list(PAGES), help=" ".join(PAGES))
    extras = parser.parse_args().extras
    if unknown := set(extras) - set(PAGES):
        parser.error(f"no such extra: {', '.join(sorted(unknown))}; choose from {', '.join(PAGES)}")
    passed = {}
    with tempfile.TemporaryDirectory() as scratch:
        urls = {
            "wheel": build(Path(scratch, "dist")).as_uri(),
            "git": f"git+{ROOT.as_uri()}@{output('git', 'rev-parse', 'HEAD').strip()}",
        }
        for extra in extras:
            for source, url in urls.items():
                print(f"\n== {extra}, from {source}: docs/{PAGES[extra]}", flush=True)
                passed[extra, source] = check(extra, url, Path(scratch))
    print()
    for (extra, source), ok in passed.items():
        print(f"{extra:<15}{source:<7}{'ok' if ok else 'FAILED'}")
    return 0 if all(passed.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
