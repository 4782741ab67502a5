"""Makes docs/report.png, the README's screenshot of the report that `lamella train demo` writes.

Run `python -m tools.report_picture`. It needs the `report` extra, and `chromium` on the PATH.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

PICTURE = Path(__file__).resolve().parents[1] / "docs/report.png"
# Three plots wide, and down to the end of the first row of predictions.
WIDTH, HEIGHT = 1200, 1152


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "lamella", "train", "demo"], cwd=folder, check=True)
        # The page gets less than the window's height, so take more and crop it.
        browser = ["chromium", "--headless", f"--window-size={WIDTH},{2 * HEIGHT}"]
        browser += ["--hide-scrollbars", "--disable-background-networking"]
        if os.geteuid() == 0:  # As in a container, where Chromium would refuse to start.
            browser.append("--no-sandbox")
        page = Path(folder, "runs/demo/report.html").as_uri()
        subprocess.run([*browser, "--screenshot=page.png", page], cwd=folder, check=True)
        with Image.open(Path(folder, "page.png")) as screenshot:
            top = screenshot.convert("RGB").crop((0, 0, WIDTH, HEIGHT))
    # A palette makes the file much smaller.
    top.quantize(128, Image.Quantize.MAXCOVERAGE).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
