"""A subclass of scikit-learn's `FeatureHasher`, which gives scikit-learn's matrix."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "sklearn":
        raise
    raise ModuleNotFoundError(
        "longtail.sklearn needs scikit-learn; install it with pip install 'longtail[sklearn]'. "
        'longtail.Hasher(n, recipe="sklearn") gives the same columns without it',
        name=error.name,
    ) from error

from longtail.sklearn.feature_hasher import FeatureHasher

__all__ = ["FeatureHasher"]
