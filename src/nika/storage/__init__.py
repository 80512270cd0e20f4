"""The files that the engine keeps: the `.nika/` layout, locks, blobs, atomic writes and fingerprints."""
