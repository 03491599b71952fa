# For training/digits.py
channels: 16
seeds: 5
epochs: 40
lr: 0.01
batch_size: 64
