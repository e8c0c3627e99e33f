"""Deciding what happens after an exit. Pure: a situation in, a decision with its plan out."""
