"""Prints each call path that Hatchet finds in TAU profiles, summed over the threads, as JSON."""

import json
import sys

import hatchet

frame = hatchet.GraphFrame.from_tau(sys.argv[1])
sums = frame.dataframe[["Calls", "time", "time (inc)"]].groupby(level="node").sum()
called = frame.dataframe[frame.dataframe["Calls"] > 0].reset_index()
paths = [
    {
        "path": [step.frame["name"] for step in node.path()],
        "calls": int(row["Calls"]),
        "self_ns": round(row["time"] * 1000),
        "total_ns": round(row["time (inc)"] * 1000),
        "ranks": sorted({int(it) for it in called[called["node"] == node].get("rank", [0])}),
    }
    for node, row in sums.iterrows()
]
json.dump(paths, sys.stdout)
