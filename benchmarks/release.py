"""Some benchmarks under this version and under another, in turn. OTHER_PYTHON is the interpreter that has the other."""

import os
import subprocess
import sys
from pathlib import Path

from common import main

CASES = {
    "mnist_10": "denoising",
    "lfw_blanks": "denoising",
    "published": "likelihoods",
    "rates": "scale",
    "starting": "scale",
    "long_table": "everything",
    "waits": "everything",
}


def under_both(case, script):
    def run(folder):
        for python in (sys.executable, os.environ["OTHER_PYTHON"]):
            print(python, flush=True)
            subprocess.run([python, Path(__file__).with_name(f"{script}.py"), folder, case], check=True)

    run.__name__ = case
    return run


if __name__ == "__main__":
    main([under_both(*pair) for pair in CASES.items()], __doc__)
