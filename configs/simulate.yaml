# Rest, three sniffs of an odour, and rest: kiii simulate --config configs/simulate.yaml
model: KIII
preset: eeg
pattern: [1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0]
before: 1000
stimulus: 200
sniffs: 3
gap: 500
after: 1000
record: [E1, A1]
seed: 0
