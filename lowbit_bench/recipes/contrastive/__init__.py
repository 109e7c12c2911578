"""Contrastive pre-training, down to a low-bit encoder with a linear head."""

from lowbit_bench.recipes.contrastive.recipe import Contrastive
from lowbit_bench.recipes.contrastive.views import Views

__all__ = ["Contrastive", "Views"]
