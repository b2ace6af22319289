import json
import subprocess

import pytest

import accel
from accel import Model, Net, NeuronGraph, Node
from accel import layers as L
from accel.export.dot import dot_source
from support import require_program


def drawn(model):
    """The lines of text in each node, and the edges, as Graphviz itself lays them out."""
    require_program("dot", "Graphviz")
    laid = subprocess.run(["dot", "-Tjson"], input=dot_source(model).encode(), capture_output=True)
    assert laid.returncode == 0 and not laid.stderr
    graph = json.loads(laid.stdout)
    texts = {
        node["_gvid"]: [step["text"] for step in node["_ldraw_"] if step["op"] == "T"]
        for node in graph["objects"]
        if "pos" in node
    }
    return list(texts.values()), [
        e | {"ends": (texts[e["tail"]], texts[e["head"]])} for e in graph["edges"]
    ]


def test_a_small_net_shows_each_weight_between_its_neurons():
    model = Model(Net(2, [L.Dense(1, "tanh")]))
    model.set_parameter("dense1.weights", [[1.5], [-2]])
    model.set_parameter("dense1.bias", [0.25])
    neuron = ["y1", "tanh", "bias 0.25"]
    found = [(edge["ends"], edge["label"]) for edge in drawn(model)[1]]
    assert found == [((["x1"], neuron), "1.5"), ((["x2"], neuron), "-2")]


def test_a_neuron_graph_has_an_edge_for_each_synapse_and_dashes_the_recurrent():
    graph = NeuronGraph((2, 2, 2))
    for neuron, source in [(6, 5), (3, 6), (4, 4), (5, 1)]:
        graph.grow(neuron, source)
    nodes, edges = drawn(graph.model())
    weighted = [edge for edge in edges if edge.get("label")]
    assert len(weighted) == graph.synapses - 4 == len(edges)
    assert sum(edge.get("style") == "dashed" for edge in weighted) == 2
    assert len(nodes) == 6 and all("sigmoid" in lines for lines in nodes[2:])


def test_names_and_labels_stay_text(awkward):
    model = accel.fit(awkward.frame, awkward.labels, hidden=(2,), epochs=1).model
    firsts = {lines[0] for lines in drawn(model)[0]}
    assert {'huge "\\', "<kind> = <b>&amp;</b>", 'y = "; }; /* \\', "gaps is missing"} <= firsts
    assert "y = */ ??/ é\\n%s" in firsts


@pytest.mark.parametrize("name", ["<a:b>", '\\N" -> x'])
def test_a_large_net_is_drawn_by_layers(name):
    layers = [Node(name, L.Conv(4, 3, activation="relu")), L.MaxPool(), L.Dense(10, "softmax")]
    nodes, edges = drawn(Model(Net((1, 8, 8), layers)))
    assert nodes[1] == [name, "conv, relu", "4x6x6", "40 parameters"]
    assert [edge["ends"][1][0] for edge in edges] == [name, "max_pool1", "dense1"]
