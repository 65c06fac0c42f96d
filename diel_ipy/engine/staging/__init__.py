"""Working on a host that cannot see the caller's folder. `cluster/staging.py` is the other end."""
