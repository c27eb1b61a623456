"""Feature hashing: ids to slots, and what that costs in collisions."""

from longtail.hashing.distinct import unique
from longtail.hashing.hasher import Hasher
from longtail.hashing.ids import as_ids
from longtail.hashing.inspection import inspect_ids
from longtail.hashing.slot_table import SlotTable

__all__ = ["Hasher", "SlotTable", "as_ids", "inspect_ids", "unique"]
