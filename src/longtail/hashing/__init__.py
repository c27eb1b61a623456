"""Feature hashing: ids to slots, and what that costs in collisions."""

from longtail.hashing.hasher import Hasher
from longtail.hashing.ids import as_ids

__all__ = ["Hasher", "as_ids"]
