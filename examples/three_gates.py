"""OR, XOR and AND as three outputs of one net, from the best of 64 Rprop restarts."""

import accel

x = [[0, 0], [0, 1], [1, 0], [1, 1]]
y = [[0, 0, 0], [1, 1, 0], [1, 1, 0], [1, 0, 1]]

design = accel.NeuronGraph([2, 2, 3]).model()
found = accel.search_net(design, design.rows(x, y), accel.Search(restarts=64, epochs=200))
for gate, outputs in zip(("OR", "XOR", "AND"), found.model.predict(x).T, strict=True):
    print(f"{gate}:", outputs.round().astype(int))
