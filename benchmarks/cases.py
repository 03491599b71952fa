"""The jobs that survey.py times. Each takes a scale, and gives our call and its yardstick.

A yardstick is a call too, or a time in seconds.
"""

import copy
from functools import partial

import numpy as np
import torch
from floor import sigmoid_seconds
from scipy import fft, signal
from sklearn.datasets import make_classification, make_friedman1
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import kiii_torch as kt


def stream(batch, frames, channels, dtype=torch.float32):
    x = torch.rand(batch, frames, channels, dtype=dtype)
    return partial(kt.KIII(channels).to(dtype), x), sigmoid_seconds(*x.shape, dtype)


def option(batch, channels, **options):
    """A KIII with some options, against one without."""
    x = torch.rand(batch, 500, channels)
    return partial(kt.KIII(channels, **options), x), partial(kt.KIII(channels), x)


def with_backward(module, x):
    return lambda: module(x)[0].mean().backward()


def trained(frames):
    net, x = kt.KIII(23, plastic=True, trainable=["lateral", "a"]), -torch.rand(50, frames, 23)
    return with_backward(net, x), torch.no_grad()(partial(net, x))


def sheet(height, width, call=partial):
    """A sheet of KIIs with local links, against the same with uniform ones."""
    coupling = dict.fromkeys(["w_mml", "w_ggl"], kt.lattice(height, width, radius=2))
    x = torch.rand(2, 200, height * width, requires_grad=call is with_backward)
    return call(kt.KII(height * width, coupling=coupling), x), call(kt.KII(height * width), x)


def dense_coupling(batch):
    x, coupling = torch.rand(batch, 300, 90), {"w_mml": torch.rand(90, 90) / 45}
    return partial(kt.KII(90, coupling=coupling), x), partial(kt.KII(90, plastic=True), x)


def recurrent(frames, batch, training):
    x, layers = torch.randn(frames, batch, 7), (kt.BulbRNN(7, 50, 2), torch.nn.LSTM(7, 50, 2))
    return [with_backward(f, x) if training else torch.no_grad()(partial(f, x)) for f in layers]


def features(rows):
    return partial(kt.KIIIFeatures(64), torch.randn(rows, 64)), sigmoid_seconds(rows, 100, 64)


def hebbian_fit(rows):
    x, net = torch.rand(rows, 45) - 0.3, kt.KIII(45, plastic=True)
    return lambda: kt.Hebbian().fit(kt.KIII(45, plastic=True), x, 1), partial(net.present, x)


def hebbian_update(channels):
    net, x = kt.KIII(channels, plastic=True), torch.rand(1, channels) - 0.3
    traces = net.present(x, 200)
    return partial(kt.Hebbian().update, copy.deepcopy(net), traces), partial(net.present, x, 200)


def layer(ours, theirs, *shape):
    x = torch.randn(shape)
    return partial(ours, x), partial(theirs, x.numpy())


def numpy_sd(x):
    return x.reshape(len(x), 5, -1, x.shape[2]).std(2).mean(1)


def scipy_cepstrum(x):
    window = signal.windows.hamming(x.shape[1]).astype("float32")[:, None]
    log_power = 2 * np.log(np.abs(fft.fft(x * window, axis=1, workers=-1)))
    return fft.dct(log_power, axis=1, norm="ortho", workers=-1)[:, :4]


def tuned(svm):
    """An SVM whose C is chosen from five values by five-fold cross-validation."""
    return GridSearchCV(svm, {"C": [0.1, 1, 10, 100, 1000]}, cv=5)


def fitted(ours, theirs, X, y):
    """Fit, and then predict the same samples. The yardstick gets them flat and standardised."""
    theirs, flat = make_pipeline(StandardScaler(), theirs), X.reshape(len(X), -1)
    return lambda: ours.fit(X, y).predict(X), lambda: theirs.fit(flat, y).predict(flat)


def table(rows, columns, classes=2):
    options = {"n_informative": columns // 2, "n_classes": classes, "random_state": 0}
    return make_classification(rows, columns, **options)


def walks(rows, frames, channels):
    """Random walks, and the size of each one's steps, which is 1, 2 or 3."""
    y = 1 + np.arange(rows) % 3
    steps = np.random.default_rng(0).normal(size=(rows, frames, channels))
    return steps.cumsum(1) * y[:, None, None], y


def classifier(*shape):
    return fitted(kt.KIIIClassifier(), tuned(SVC()), *table(*shape))


def series_classifier(*shape):
    return fitted(kt.KIIISeriesClassifier(), tuned(SVC()), *walks(*shape))


def transformer(kind, X):
    ours, bypassed = (kind(bypass=bypass).fit(X[:100]) for bypass in (False, True))
    return partial(ours.transform, X), partial(bypassed.transform, X)


def novelty(model, X, y):
    model.fit(X[:300], y[:300])
    return partial(model.novelty, X), partial(model.predict, X)


def new_class(rows):
    """Adding a class to a model of two, against fitting all three."""
    X, y = walks(rows, 100, 3)
    old = kt.KIIISeriesClassifier().fit(X[y < 3], y[y < 3])
    refit = partial(kt.KIIISeriesClassifier().fit, X, y)
    return lambda: copy.deepcopy(old).partial_fit(X[y == 3], y[y == 3]), refit


def animation(frames):
    """A loop, against as many separate textures."""
    generator, image = kt.TextureGenerator(), torch.full((1, 128, 128), 0.5)
    return partial(generator.animate, image, frames), partial(generator, image, frames)


def lyapunov(rows):
    net, x = kt.KIII(5), torch.rand(rows, 5)
    plain = partial(net.present, x, 5000, stride=5000)
    return partial(kt.analysis.lyapunov, net, x, starts=1), plain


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
    ("with `Noise`, **200** x 500 x 5", "no noise", lambda k: option(200 * k, 5, noise=kt.Noise(seed=0))),
    ("with `Noise`, **20** x 500 x 70", "no noise", lambda k: option(20 * k, 70, noise=kt.Noise(seed=0))),
    ("with `per_channel`, **20** x 500 x 70", "shared values", lambda k: option(20 * k, 70, per_channel=["a", "w_mg"])),
    ("with leapfrog, **20** x 500 x 70", "rk4", lambda k: option(20 * k, 70, method="leapfrog")),
    ("forward and backward, 50 x **300** x 23", "forward", lambda k: trained(300 * k)),
    ("`KII` on a `lattice` of **10** x 30 cells, 2 x 200", "uniform links", lambda k: sheet(10 * k, 30)),
    ("the same `lattice`, forward and backward", "uniform links", lambda k: sheet(10 * k, 30, with_backward)),
    ("`KII` with a dense `coupling`, **10** x 300 x 90", "`plastic`", lambda k: dense_coupling(10 * k)),
    ("`BulbRNN(7, 50, 2)`, forward and backward, 19 x **100**", "`nn.LSTM`", lambda k: recurrent(100 * k, 19, True)),
    ("`BulbRNN(7, 50, 2)`, forward, 1 x **1,000**", "`nn.LSTM`", lambda k: recurrent(1000 * k, 1, False)),
    ("`KIIIFeatures`, **1,000** x 64", "Q alone", lambda k: features(1000 * k)),
    ("`Hebbian.fit`, an epoch of **100** x 45", "`present`", lambda k: hebbian_fit(100 * k)),
    ("`Hebbian.update`, one sniff of 200 x **45**", "`present`", lambda k: hebbian_update(45 * k)),
    ("`SegmentSD`, **200** x 300 x 13", "NumPy", lambda k: layer(kt.SegmentSD(), numpy_sd, 200 * k, 300, 13)),
    ("`Cepstrum`, **200** x 300 x 13", "SciPy", lambda k: layer(kt.Cepstrum(), scipy_cepstrum, 200 * k, 300, 13)),
    ("`Cepstrum`, **100** x 777 x 13", "SciPy", lambda k: layer(kt.Cepstrum(), scipy_cepstrum, 100 * k, 777, 13)),
    ("`DCT`, **1,000** x 600", "SciPy", lambda k: layer(kt.DCT(), DCT, 1000 * k, 600)),
    ("`DCT`, **1,000** x 777", "SciPy", lambda k: layer(kt.DCT(), DCT, 1000 * k, 777)),
    ("`DCT`, **1** x 10,007", "SciPy", lambda k: layer(kt.DCT(), DCT, k, 10_007)),
    ("`DCT(2)`, **1,000** x 28 x 28", "SciPy", lambda k: layer(kt.DCT(2), DCT2, 1000 * k, 28, 28)),
    ("`KIIIClassifier`, **150** x 9, 2 classes", "tuned SVM", lambda k: classifier(150 * k, 9)),
    ("`KIIIClassifier`, **150** x 300, 2 classes", "tuned SVM", lambda k: classifier(150 * k, 300)),
    ("`KIIIClassifier`, **400** x 31, 2 classes", "tuned SVM", lambda k: classifier(400 * k, 31)),
    ("`KIIIClassifier`, **250** x 31, 30 classes", "tuned SVM", lambda k: classifier(250 * k, 31, 30)),
    ("`KIIIClassifier`, **3,000** x 31, 2 classes", "one untuned SVM", lambda k: fitted(kt.KIIIClassifier(), SVC(), *table(3000 * k, 31))),
    ("`KIIIRegressor`, **150** x 25", "tuned SVM", lambda k: fitted(kt.KIIIRegressor(), tuned(SVR()), *make_friedman1(150 * k, 25, random_state=0))),
    ("`KIIIClassifier.paper()`, **150** x 9", "tuned SVM", lambda k: fitted(kt.KIIIClassifier.paper(), tuned(SVC()), *table(150 * k, 9))),
    ("`KIIIClassifier.novelty`, **3,000** x 31", "`predict`", lambda k: novelty(kt.KIIIClassifier(), *table(3000 * k, 31))),
    ("`KIIITransformer`, **3,000** x 29", "bypassed", lambda k: transformer(kt.KIIITransformer, table(3000 * k, 29)[0])),
    ("`KIIISeriesClassifier`, 30 x **5,000** x 1", "tuned SVM", lambda k: series_classifier(30, 5000 * k, 1)),
    ("`KIIISeriesClassifier`, **300** x 6 x 5", "tuned SVM", lambda k: series_classifier(300 * k, 6, 5)),
    ("`KIIISeriesRegressor`, **100** x 150 x 2", "tuned SVM", lambda k: fitted(kt.KIIISeriesRegressor(), tuned(SVR()), *walks(100 * k, 150, 2))),
    ("`KIIISeriesTransformer`, **100** x 300 x 3", "bypassed", lambda k: transformer(kt.KIIISeriesTransformer, walks(100 * k, 300, 3)[0])),
    ("`KIIISeriesClassifier.novelty`, **300** x 100 x 3", "`predict`", lambda k: novelty(kt.KIIISeriesClassifier(), *walks(300 * k, 100, 3))),
    ("`partial_fit`, the last third of **90** x 100 x 3", "`fit` to all", lambda k: new_class(90 * k)),
    ("`TextureGenerator.animate`, **20** frames of 128 x 128", "as many stills", lambda k: animation(20 * k)),
    ("`lyapunov`, one start of **50** x 5", "a plain run", lambda k: lyapunov(50 * k)),
    ("`spectrum`, **20** x 10,000 x 5", "SciPy", lambda k: layer(kt.analysis.spectrum, WELCH, 20 * k, 10_000, 5)),
]  # fmt: skip
