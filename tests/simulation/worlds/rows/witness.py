"""A cheap linear estimator that keeps what it was fitted on, so that a world can check its training rows."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

FITS = []
"""The features and targets of each fit in this process, until a world takes them."""
# Text with more values is free text, which this estimator leaves out.
MOST_CATEGORIES = 10


class _Ridge(BaseEstimator):
    def _solve(self, features, targets):
        text = [name for name in features if not pd.api.types.is_numeric_dtype(features[name])]
        values = {name: sorted(features[name].dropna().unique()) for name in text}
        self.categories_ = {name: found for name, found in values.items() if len(found) <= MOST_CATEGORIES}
        self.numbers_ = [name for name in features if name not in text]
        inputs = self._encode(features)
        self.centre_, self.scale_ = inputs.mean(axis=0), inputs.std(axis=0) + 1e-9
        inputs, self.mean_ = (inputs - self.centre_) / self.scale_, targets.mean(axis=0)
        self.weights_ = np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1]), inputs.T @ (targets - self.mean_))
        return self

    def _encode(self, features):
        numbers = np.nan_to_num(features[self.numbers_].to_numpy(float))
        flags = [
            features[name].to_numpy(object)[:, None] == np.array(found) for name, found in self.categories_.items()
        ]
        return np.hstack([numbers, *flags])

    def _scores(self, features):
        return (self._encode(features) - self.centre_) / self.scale_ @ self.weights_ + self.mean_


class Regressor(RegressorMixin, _Ridge):
    def fit(self, features, targets):
        FITS.append((features.copy(), np.array(targets)))
        return self._solve(features, np.asarray(targets, float))

    def predict(self, features):
        return self._scores(features)


class Classifier(ClassifierMixin, _Ridge):
    def fit(self, features, targets):
        FITS.append((features.copy(), np.array(targets)))
        self.classes_ = np.unique(targets)
        return self._solve(features, np.equal.outer(np.asarray(targets), self.classes_).astype(float))

    def predict_proba(self, features):
        odds = np.exp(np.clip(4 * self._scores(features), -6, 10))
        return odds / odds.sum(axis=1, keepdims=True)

    def predict(self, features):
        return self.classes_[self._scores(features).argmax(axis=1)]
