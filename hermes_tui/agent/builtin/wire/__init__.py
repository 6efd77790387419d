"""Internal. One file for each provider protocol; `client.py` lists them."""
