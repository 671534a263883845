from .bags import Bag

__all__ = ["Bag"]
