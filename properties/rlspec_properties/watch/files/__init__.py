"""Keeping the user's files safe: each write of the script is private or denied.

- `protection` lists the ways to do that, best first.
- `mounts` and `landlock` ask the kernel. `guard` does what Python alone can.
- `copy` gives the script a private working folder where there is no overlay.
- `policy` says which changes are denied, and `monitor` sees each one, so that it can be named.
- `shared_memory` tells the script's files in /dev/shm from the user's, where there is no overlay.
"""
