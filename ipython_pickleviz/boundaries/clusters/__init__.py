"""Dask, Spark and Ray, whose workers may be on other machines."""
