"""What an attempt's records add up to. Pure: records in, facts out."""
