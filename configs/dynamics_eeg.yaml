# For training/dynamics_eeg.py. These settings were chosen on the training half of the first class.
classes: [O_B_eyes_closed, Z_A_eyes_open]
parameters: [a, b, w_mg, w_gm, w_mm, w_gg, w_mml, w_ppl, w_ggl, w_mp, w_pd2, w_gd4]
slowdown: 4
generations: 60
seed: 0
