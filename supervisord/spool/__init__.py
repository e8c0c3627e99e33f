"""Reading what runners and probes have written. Bytes become records here."""
