"""One update at a time: its previous version, changed paths, writer and diff. No I/O, no clock."""
