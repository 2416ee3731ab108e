"""All output. Every view draws a Snapshot, and treats what came from the cluster as text, never as markup."""
