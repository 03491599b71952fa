# Rest, an odour on half of the receptors, and rest: kiii simulate --config configs/simulate.yaml
model: KIII
pattern: [0.7, 0.7, 0, 0, 0.7, 0, 0.7, 0]
before: 1000
stimulus: 500
after: 1000
params:
  w_mg: -2.063
record: [E1, A1]
seed: 0
