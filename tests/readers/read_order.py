"""Prints the nodes of an OTF2 archive and how long each of its messages travelled, as JSON."""

import collections
import json
import sys

import otf2
from otf2 import events

with otf2.reader.open(sys.argv[1]) as trace:
    sent, received = collections.defaultdict(list), collections.defaultdict(list)
    for location, event in trace.events:
        if isinstance(event, (events.MpiSend, events.MpiRecv)):
            rank = event.communicator.rank(location)
            if isinstance(event, events.MpiSend):
                sent[rank, event.receiver].append(event.time)
            else:
                received[event.sender, rank].append(event.time)
    travels = [end - start for pair in sent for start, end in zip(sent[pair], received[pair], strict=True)]
    nodes = [node.name for node in trace.definitions.system_tree_nodes if node.class_name == "node"]
    json.dump({"nodes": sorted(nodes), "travels_ns": travels}, sys.stdout)
