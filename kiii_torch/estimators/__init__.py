"""scikit-learn estimators."""

from kiii_torch.estimators.paper import PaperClassifier

__all__ = ["PaperClassifier"]
