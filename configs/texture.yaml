# The figures and claims of Zhang, Li and Freeman (2008), for training/texture.py.
figure: docs/images/texture-paper.jpg
size: 128
images: 200
seeds: 5
grain: 0.3
learning_rate: 0.03  # Of 0.003, 0.01, 0.03, 0.1 and 0.3, the least final error on other seeds.
