"""The jobs that survey.py times. Each takes a scale, and gives our call and its yardstick.

A yardstick is a call too, or a time in seconds.
"""

from functools import partial

import numpy as np
import torch
from floor import sigmoid_seconds
from scipy import fft, signal
from sklearn.datasets import make_classification, make_friedman1
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import kiii_torch as kt


def stream(batch, frames, channels, dtype=torch.float32):
    x = torch.rand(batch, frames, channels, dtype=dtype)
    return partial(kt.KIII(channels).to(dtype), x), sigmoid_seconds(*x.shape, dtype)


def noisy(batch, channels):
    x = torch.rand(batch, 500, channels)
    return partial(kt.KIII(channels, noise=kt.Noise(seed=0)), x), partial(kt.KIII(channels), x)


def trained(frames):
    net, x = kt.KIII(23, plastic=True, trainable=["lateral", "a"]), -torch.rand(50, frames, 23)
    return lambda: net(x)[0].mean().backward(), torch.no_grad()(partial(net, x))


def features(rows):
    return partial(kt.KIIIFeatures(64), torch.randn(rows, 64)), sigmoid_seconds(rows, 100, 64)


def hebbian(rows):
    x, net = torch.rand(rows, 45) - 0.3, kt.KIII(45, plastic=True)
    return lambda: kt.Hebbian().fit(kt.KIII(45, plastic=True), x, 1), partial(net.present, x)


def layer(ours, theirs, *shape):
    x = torch.randn(shape)
    return partial(ours, x), partial(theirs, x.numpy())


def numpy_sd(x):
    return x.reshape(len(x), 5, -1, x.shape[2]).std(2).mean(1)


def scipy_cepstrum(x):
    window = signal.windows.hamming(x.shape[1]).astype("float32")[:, None]
    log_power = 2 * np.log(np.abs(fft.fft(x * window, axis=1, workers=-1)))
    return fft.dct(log_power, axis=1, norm="ortho", workers=-1)[:, :4]


def fitted(ours, theirs, X, y, flat=None):
    """Fit, and then predict the same rows."""
    theirs, flat = make_pipeline(StandardScaler(), theirs), X if flat is None else flat
    return lambda: ours.fit(X, y).predict(X), lambda: theirs.fit(flat, y).predict(flat)


def table(rows, columns, classes, model=None):
    options = {"n_informative": columns // 2, "n_classes": classes, "random_state": 0}
    return fitted(
        model or kt.KIIIClassifier(), SVC(), *make_classification(rows, columns, **options)
    )


def series(rows, frames, channels):
    y = np.arange(rows) % 3
    X = np.random.default_rng(0).normal(size=(rows, frames, channels)).cumsum(1) * (
        1 + y[:, None, None]
    )
    return fitted(kt.KIIISeriesClassifier(), SVC(), X, y, X.reshape(rows, -1))


def transformer(rows):
    X = np.random.default_rng(0).normal(size=(rows, 29))
    ours, bypassed = (kt.KIIITransformer(bypass=bypass).fit(X) for bypass in (False, True))
    return partial(ours.transform, X), partial(bypassed.transform, X)


def lyapunov(rows):
    net, x = kt.KIII(5), torch.rand(rows, 5)
    return partial(kt.analysis.lyapunov, net, x, starts=1), partial(
        net.present, x, 5000, stride=5000
    )


DCT = partial(fft.dct, norm="ortho", workers=-1)
DCT2 = partial(fft.dctn, axes=(1, 2), norm="ortho", workers=-1)
WELCH = partial(signal.welch, fs=1000, nperseg=500, axis=1)

# The job at scale 1, with the size that grows in bold; the yardstick; and the case
CASES = [
    ("`KIII`, **23** x 1,000 frames x 37 channels", "Q alone", lambda k: stream(23 * k, 1000, 37)),
    ("the same in float64", "Q alone", lambda k: stream(23 * k, 1000, 37, torch.float64)),
    ("`KIII`, 1 x **100,000** x 3", "Q alone", lambda k: stream(1, 100_000 * k, 3)),
    ("`KIII`, **20,000** x 2 x 7", "Q alone", lambda k: stream(20_000 * k, 2, 7)),
    ("`KIII`, 2 x 300 x **1,000**", "Q alone", lambda k: stream(2, 300, 1000 * k)),
    ("with `Noise`, **200** x 500 x 5", "no noise", lambda k: noisy(200 * k, 5)),
    ("with `Noise`, **20** x 500 x 70", "no noise", lambda k: noisy(20 * k, 70)),
    ("forward and backward, 50 x **300** x 23", "forward", lambda k: trained(300 * k)),
    ("`KIIIFeatures`, **10,000** x 64", "Q alone", lambda k: features(10_000 * k)),
    ("`Hebbian`, an epoch of **100** x 45", "`present`", lambda k: hebbian(100 * k)),
    ("`SegmentSD`, **200** x 300 x 13", "NumPy", lambda k: layer(kt.SegmentSD(), numpy_sd, 200 * k, 300, 13)),
    ("`Cepstrum`, **200** x 300 x 13", "SciPy", lambda k: layer(kt.Cepstrum(), scipy_cepstrum, 200 * k, 300, 13)),
    ("`DCT`, **1,000** x 600", "SciPy", lambda k: layer(kt.DCT(), DCT, 1000 * k, 600)),
    ("`DCT`, **1,000** x 777", "SciPy", lambda k: layer(kt.DCT(), DCT, 1000 * k, 777)),
    ("`DCT(2)`, **1,000** x 28 x 28", "SciPy", lambda k: layer(kt.DCT(2), DCT2, 1000 * k, 28, 28)),
    ("`KIIIClassifier`, **150** x 9, 2 classes", "SVM", lambda k: table(150 * k, 9, 2)),
    ("`KIIIClassifier`, **3,000** x 31, 2 classes", "SVM", lambda k: table(3000 * k, 31, 2)),
    ("`KIIIClassifier`, **1,500** x 31, 100 classes", "SVM", lambda k: table(1500 * k, 31, 100)),
    ("`KIIIRegressor`, **2,000** x 11", "SVM", lambda k: fitted(kt.KIIIRegressor(), SVR(), *make_friedman1(2000 * k, 11, random_state=0))),
    ("`KIIIClassifier.paper()`, **300** x 9", "SVM", lambda k: table(300 * k, 9, 2, kt.KIIIClassifier.paper())),
    ("`KIIITransformer`, **10,000** x 29", "bypassed", lambda k: transformer(10_000 * k)),
    ("`KIIISeriesClassifier`, 30 x **5,000** x 1", "SVM", lambda k: series(30, 5000 * k, 1)),
    ("`KIIISeriesClassifier`, **300** x 6 x 5", "SVM", lambda k: series(300 * k, 6, 5)),
    ("`lyapunov`, one start of **50** x 5", "a plain run", lambda k: lyapunov(50 * k)),
    ("`spectrum`, **20** x 10,000 x 5", "SciPy", lambda k: layer(kt.analysis.spectrum, WELCH, 20 * k, 10_000, 5)),
]  # fmt: skip
