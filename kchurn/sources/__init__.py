"""All input. A source turns a cluster or a file into events, with Secret values already gone."""
