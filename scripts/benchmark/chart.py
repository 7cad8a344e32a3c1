"""chart.py POINTS.json: draw the points of the speed or the soak suite, as a PNG file beside them."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"streamtok": "#0072b2", "gigatoken": "#d55e00", "tokenizers": "#009e73", "tokie": "#cc79a7"}
MARKERS = dict(zip(COLOURS, "os^D", strict=True))


def speed(points):
    names = list(dict.fromkeys(name for name, *_ in points))
    figure, panels = plt.subplots(3, 3, figsize=(9, 7.5), sharex=True, sharey=True, layout="constrained")
    marks = {}
    for name, panel in zip(names, panels.flat, strict=False):
        for engine, rate, peak in (point[1:] for point in points if point[0] == name):
            marks[engine] = panel.scatter(peak, rate, color=COLOURS[engine], marker=MARKERS[engine])
        panel.set_title(name, fontsize=10)
        panel.grid(alpha=0.25)
    panel.set(xlim=(0, 1.1 * max(point[3] for point in points)), ylim=(0, 1.1 * max(point[2] for point in points)))
    figure.legend(marks.values(), marks, loc="outside upper center", ncols=len(marks))
    figure.supxlabel("Peak memory, MiB")
    figure.supylabel("MB/s")
    return figure


def soak(points):
    gigabytes, rates, peaks = zip(*points, strict=True)
    figure, (above, below) = plt.subplots(2, figsize=(8, 4.5), sharex=True, layout="constrained")
    above.plot(gigabytes, rates, color=COLOURS["streamtok"])
    above.set(ylabel="MB/s", ylim=(0, 1.2 * max(rates)))
    below.plot(gigabytes, peaks, color=COLOURS["streamtok"])
    below.axhline(256, color="grey", linestyle="--", label="budget")
    below.set(ylabel="Peak MiB", xlabel="GB of text", ylim=(0, 300))
    below.legend(loc="lower right")
    return figure


path = Path(sys.argv[1])
{"speed": speed, "soak": soak}[path.stem](json.loads(path.read_text())).savefig(path.with_suffix(".png"), dpi=100)
