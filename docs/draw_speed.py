"""Draw docs/speed.png from the table in docs/benchmarks.md: python docs/draw_speed.py"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent
TITLES = ("k-means, beside the fastest peer", "nearest, beside faiss")

lines = re.findall(
    r"^\| (.+? codes) \|(.+x .+x .+)", (DOCS / "benchmarks.md").read_text("utf-8"), re.M
)
cases = [case for case, _ in lines[::-1]]
columns = zip(*(map(float, re.findall(r"([\d.]+)x", rest)) for _, rest in lines[::-1]), strict=True)
figure = Figure(figsize=(10, 4.6), layout="constrained")
for ax, title, ratios in zip(figure.subplots(1, 2, sharey=True), TITLES, columns, strict=True):
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    ax.bar_label(ax.barh(cases, ratios, color=colours), fmt="%.2f", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(title=title, xlabel="times faster", xlim=(0, 1.15 * max(ratios)))
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "speed.png", dpi=100)
