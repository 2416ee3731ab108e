"""Rules about etcd's database, and the figures that they share with the Storage view."""
