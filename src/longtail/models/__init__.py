"""Saved models and their inference, without torch."""

from longtail.models.storage import load_model, save_model

__all__ = ["load_model", "save_model"]
