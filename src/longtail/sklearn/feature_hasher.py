"""The estimator."""

import operator
from typing import Any

import scipy.sparse
import sklearn
from sklearn import feature_extraction

from longtail.sklearn.matrix import to_matrix
from longtail.sklearn.samples import hash_samples


class FeatureHasher(feature_extraction.FeatureHasher):
    """scikit-learn's `FeatureHasher`, with the same arguments and the same matrix to the bit.

    It also takes a pandas, Polars or Arrow table, as its rows' dicts without their nulls.
    """

    def transform(self, raw_X: Any) -> Any:
        """A CSR matrix with a row for each sample of an iterable, or for each row of a table."""
        n_features, signed = operator.index(self.n_features), bool(self.alternate_sign)
        if not 0 < n_features < 2**31 or self.input_type not in ("dict", "pair", "string"):
            self.fit()  # It raises scikit-learn's error.
        if not hasattr(type(raw_X), "columns"):
            entries = hash_samples(raw_X, self.input_type, n_features, signed)
        elif self.input_type == "dict":
            from longtail.sklearn.frames import hash_frame  # It loads pyarrow.

            entries = hash_frame(raw_X, n_features, signed)
        else:
            raise ValueError(
                f"raw_X is a whole {type(raw_X).__name__}, whose rows are read as dicts, but "
                f'input_type is {self.input_type!r}; use input_type="dict", or pass one column'
            )
        if len(entries.bounds) == 1:
            raise ValueError("Cannot vectorize empty sequence.")
        wants_array = sklearn.get_config().get("sparse_interface") == "sparray"
        kind = scipy.sparse.csr_array if wants_array else scipy.sparse.csr_matrix
        return to_matrix(entries, n_features, self.dtype, kind)
