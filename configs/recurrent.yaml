# The tasks and models of docs/bulb-rnn.md, for training/recurrent.py.
tasks:
  digits by rows: {name: digits, epochs: 30}
  JapaneseVowels: {name: JapaneseVowels, resample: 25, epochs: 30}
  smellnet: {name: smellnet, resample: 100, epochs: 60}
  mnist5k by pixels: {name: mnist5k, pixels: true, epochs: 12}
  mnist5k permuted: {name: mnist5k, pixels: true, permute: true, epochs: 12}
  OSULeaf: {name: OSULeaf, epochs: 50}
  bonn_eeg: {name: bonn_eeg, first: 1024, epochs: 25}
models: [BulbRNN, LSTM, GRU, LSTM in block, GRU in block, S4D, no network, K0, linear Q]
adding: [BulbRNN, GRU, without P]
