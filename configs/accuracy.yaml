# The protocol of docs/accuracy.md, for training/accuracy.py.
folds: 5
repeats: 5
seeds: 3
device: cpu
