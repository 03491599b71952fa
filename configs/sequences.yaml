# For training/sequences.py
channels: 32
dt: 2.0  # ms for each row
trainable: [lateral, a, b]
seeds: 5
epochs: 40
lr: 0.01
batch_size: 64
