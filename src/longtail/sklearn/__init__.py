"""A subclass of scikit-learn's `FeatureHasher`, which gives scikit-learn's matrix."""

from longtail._extras import needs_extra

with needs_extra("sklearn", __name__, 'lt.Hasher(n, recipe="sklearn") gives the same columns'):
    import sklearn  # noqa: F401

from longtail.sklearn.feature_hasher import FeatureHasher

__all__ = ["FeatureHasher"]
