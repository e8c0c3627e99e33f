"""Judging a running attempt. Pure: an observation in, findings and reasons to stop out."""
