# The paper's protocol, for `kiii iris --config` and training/iris.py.
repeats: 10
seed: 0
device: cpu
