"""Prints what OTF2's own reader finds in an archive, as JSON."""

import collections
import json
import sys

import otf2
from otf2 import events


def word(constant):
    return str(constant).rsplit(".", maxsplit=1)[-1]


def rank(location):
    return " ".join(location.group.name.split()[:2])


def traffic_of(location, event, begun):
    """A line that like events share, and the bytes of this one."""
    head = f"{type(event).__name__} {rank(location)}"
    if isinstance(event, (events.MpiSend, events.MpiRecv)):
        peer = event.receiver if isinstance(event, events.MpiSend) else event.sender
        return f"{head} {event.communicator.name} {peer} tag {event.msg_tag}", event.msg_length
    if isinstance(event, events.MpiCollectiveEnd):
        root = None if event.root == 0xFFFFFFFF else event.root
        place = f"{word(event.collective_op)} {rank(location)} {event.communicator.name} {root}"
        return f"{place} from {begun.pop(location)} sent {event.size_sent}", event.size_received
    size = event.bytes_sent if isinstance(event, events.RmaAtomic) else event.bytes
    return f"{head} {event.win.name} {event.remote}", size


def counter_of(event):
    member, scope = event.metric.members[0], event.metric.scope
    owner = rank(scope) if isinstance(scope, otf2.definitions.Location) else scope.class_name
    return f"{member.name} ({member.unit}) of {owner}"


with otf2.reader.open(sys.argv[1]) as trace:
    definitions = trace.definitions
    regions = {
        region: {"name": region.name, "about": region.description, "calls": 0, "ns": 0}
        for region in definitions.regions
    }
    stacks = {location: [] for location in definitions.locations}
    traffic = collections.defaultdict(lambda: [0, 0])
    counters = collections.defaultdict(list)
    begun = {}
    for location, event in trace.events:
        if isinstance(event, events.Enter):
            stacks[location].append(event)
        elif isinstance(event, events.Leave):
            entry = stacks[location].pop()
            assert entry.region is event.region and entry.time <= event.time
            regions[event.region]["calls"] += 1
            regions[event.region]["ns"] += event.time - entry.time
        elif isinstance(event, events.Metric):
            counters[counter_of(event)].append([event.time, event.values[0]])
        elif isinstance(event, events.MpiCollectiveBegin):
            entry = stacks[location][-1]
            begun[location] = entry.region.name if entry.time == event.time else event.time
        else:
            line, size = traffic_of(location, event, begun)
            traffic[line][0] += 1
            traffic[line][1] += size
    assert not any(stacks.values()) and not begun
    found = {
        "regions": list(regions.values()),
        "kinds": {
            it.name: f"{word(it.region_role)} {word(it.paradigm)} {it.source_file}:{it.begin_line_number}"
            for it in regions
        },
        "groups": {it.name: [member.name for member in it.members] for it in definitions.groups},
        "threads": [it.name for it in definitions.locations if word(it.type) == "CPU_THREAD"],
        "processes": [it.name for it in definitions.location_groups if it.name != "vtop"],
        "streams": {
            it.name: it.group.creating_location_group.name
            for it in definitions.locations
            if it.type == otf2.LocationType.ACCELERATOR_STREAM
        },
        "traffic": traffic,
        "counters": counters,
    }
    json.dump(found, sys.stdout)
