"""A CUDA graph is never destroyed while another is being captured. Stand-ins let this run without a GPU."""

import gc
from contextlib import contextmanager

import torch

from nofluke.compiler.replay import captured


def test_a_graph_that_only_a_cycle_holds_is_not_collected_during_a_capture(monkeypatch):
    events, in_use = [], []

    class Graph:
        def __del__(self):
            events.append("destroyed")

    @contextmanager
    def capture(graph):
        events.append("begun")
        in_use.clear()
        yield
        events.append("ended")

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capture)

    def allocate():
        if not events:
            in_use.append([Graph()])
            in_use[0].append(in_use[0])
        return [[] for _ in range(300_000)]  # enough for the collector to run

    graph = captured(allocate)
    assert gc.isenabled()
    gc.collect()
    assert events == ["begun", "ended", "destroyed"]
    assert isinstance(graph, Graph)
