"""XOR with a single hidden neuron: the output also reads the inputs, past it."""

import accel

x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]

graph = accel.NeuronGraph(
    [2, 1, 1]
)  # 0 is the constant, 1 and 2 the inputs, 3 hidden, 4 the output
graph.grow(4, 1)
graph.grow(4, 2)
graph.set_function(3, accel.custom_function("x * sigmoid(x)", "swish"))

design = graph.model()
model = accel.search_net(design, design.rows(x, y), accel.Search(restarts=64, epochs=200)).model
print("XOR:", model.predict(x).ravel().round().astype(int))
for source in graph.sources(4):
    print(f"weight from {source} to 4: {model.weights[0, graph.place(4, source)]:.2f}")
