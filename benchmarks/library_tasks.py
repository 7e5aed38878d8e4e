"""Five tuning tasks on scikit-learn's own models and data. Lower is better in all of them.

The tuner was not developed on these. They were fixed, with their ranges and starts, before any search had run on them.
A start is the model's default where that lies in the range. The split is fixed, and the seed goes to the model.

- boosting: gradient boosting predicts the progress of diabetes (Efron, Hastie, Johnstone and Tibshirani).
- forest: extremely randomised trees tell benign from malignant (Wolberg, Street and Mangasarian; UCI, CC BY 4.0).
- network: a perceptron with one hidden layer tells three wines apart (Aeberhard and Forina; UCI, CC BY 4.0).
- features: ridge regression on random kernel features reads digits (Alpaydin and Kaynak; UCI, CC BY 4.0).
- pixels: a perceptron restores the missing centre of a patch of a photograph (danielbuechele; CC BY 2.0).
"""

import functools
import math
import warnings

import numpy as np

from benchmarks.training_tasks import Constant, TrainingTask


def _split(x, y, train):
    order = np.random.default_rng(0).permutation(len(x))
    x = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-9)
    return x[order[:train]], y[order[:train]], x[order[train:]], y[order[train:]]


@functools.cache
def _data(name, train):
    from sklearn import datasets

    if name != "photograph":
        return _split(*getattr(datasets, f"load_{name}")(return_X_y=True), train)
    grey = datasets.load_sample_image("china.jpg").mean(axis=2) / 64 - 2
    patches = np.lib.stride_tricks.sliding_window_view(grey, (5, 5))[::11, ::11].reshape(-1, 25)
    return _split(np.delete(patches, 12, axis=1), patches[:, 12], train)


def _task(data, train, model, loss, *constants):
    """`model` makes an estimator from the constants and a seed, and `loss` scores it on the rest of the data."""

    def evaluate(values, seed):
        x, y, test_x, test_y = _data(data, train)
        with warnings.catch_warnings(action="ignore"):
            try:
                result = float(loss(model(values, seed).fit(x, y), test_x, test_y))
            except ValueError:  # the weights have diverged
                return None
        return result if math.isfinite(result) else None

    return TrainingTask(constants, evaluate)


def _squared_error(model, x, y):
    return np.mean((model.predict(x) - y) ** 2) / y.var()


def _log_loss(model, x, y):
    return -np.log(np.maximum(model.predict_proba(x)[np.arange(len(y)), y], 1e-3)).mean()


def _squared_margin(model, x, y):
    return np.mean((model.decision_function(x) - (2 * np.eye(10)[y] - 1)) ** 2)


def _boosting(c, seed):
    from sklearn.ensemble import GradientBoostingRegressor

    return GradientBoostingRegressor(
        n_estimators=20,
        learning_rate=c["LR"],
        max_depth=c["DEPTH"],
        min_samples_leaf=c["LEAF"],
        subsample=c["SUBSAMPLE"],
        max_features=c["FEATURES"],
        random_state=seed,
    )


def _forest(c, seed):
    from sklearn.ensemble import ExtraTreesClassifier

    return ExtraTreesClassifier(
        n_estimators=12,
        max_depth=c["DEPTH"],
        min_samples_leaf=c["LEAF"],
        max_features=c["FEATURES"],
        min_impurity_decrease=c["LEAST_DECREASE"],
        bootstrap=True,
        max_samples=c["SUBSAMPLE"],
        random_state=seed,
    )


def _network(c, seed):
    from sklearn.neural_network import MLPClassifier

    return MLPClassifier(
        (c["WIDTH"],),
        solver="sgd",
        max_iter=8,
        learning_rate_init=c["LR"],
        momentum=c["MOMENTUM"],
        alpha=c["DECAY"],
        batch_size=c["BATCH"],
        random_state=seed,
    )


def _features(c, seed):
    from sklearn.decomposition import PCA
    from sklearn.kernel_approximation import RBFSampler
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline

    return make_pipeline(
        PCA(c["COMPONENTS"], svd_solver="covariance_eigh"),
        RBFSampler(gamma=c["GAMMA"], n_components=c["WIDTH"], random_state=seed),
        RidgeClassifier(alpha=c["DECAY"]),
    )


def _pixels(c, seed):
    from sklearn.neural_network import MLPRegressor

    return MLPRegressor(
        hidden_layer_sizes=(c["WIDTH"],),
        max_iter=3,
        learning_rate_init=c["LR"],
        beta_1=c["BETA"],
        epsilon=c["EPSILON"],
        alpha=c["DECAY"],
        batch_size=c["BATCH"],
        random_state=seed,
    )


TASKS = {
    "boosting": _task(
        "diabetes",
        250,
        _boosting,
        _squared_error,
        Constant("LR", 0.1, 0.01, 1.0, log=True),
        Constant("DEPTH", 3, 1, 8),
        Constant("LEAF", 1, 1, 50),
        Constant("SUBSAMPLE", 0.9, 0.1, 1.0),
        Constant("FEATURES", 10, 1, 10),
    ),
    "forest": _task(
        "breast_cancer",
        250,
        _forest,
        _log_loss,
        Constant("DEPTH", 4, 1, 16),
        Constant("LEAF", 1, 1, 30),
        Constant("FEATURES", 5, 1, 30),
        Constant("LEAST_DECREASE", 0.001, 0.00001, 0.1, log=True),
        Constant("SUBSAMPLE", 0.5, 0.1, 1.0),
    ),
    "network": _task(
        "wine",
        80,
        _network,
        _log_loss,
        Constant("LR", 0.001, 0.0001, 1.0, log=True),
        Constant("MOMENTUM", 0.9, 0.0, 0.99),
        Constant("WIDTH", 100, 4, 128),
        Constant("DECAY", 0.0001, 0.00001, 10.0, log=True),
        Constant("BATCH", 32, 8, 80),
    ),
    "features": _task(
        "digits",
        600,
        _features,
        _squared_margin,
        Constant("COMPONENTS", 10, 2, 60),
        Constant("GAMMA", 1.0, 0.0001, 1.0, log=True),
        Constant("WIDTH", 100, 20, 200),
        Constant("DECAY", 1.0, 0.0001, 100.0, log=True),
    ),
    "pixels": _task(
        "photograph",
        1000,
        _pixels,
        _squared_error,
        Constant("LR", 0.001, 0.0001, 0.3, log=True),
        Constant("BETA", 0.9, 0.0, 0.99),
        Constant("EPSILON", 0.00000001, 0.00000001, 0.1, log=True),
        Constant("WIDTH", 64, 4, 64),
        Constant("DECAY", 0.0001, 0.00001, 10.0, log=True),
        Constant("BATCH", 200, 32, 256),
    ),
}
