"""Any file in, messages out."""
