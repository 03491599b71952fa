# Seamless wallpaper, for `kiii texture --config`.
out: tiles
count: 4
size: 256
tileable: true
layout: damask
palette: delft
feature_size: 0.8
