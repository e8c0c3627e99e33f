"""Following a running attempt. Pure: records in, state and conclusions out."""
