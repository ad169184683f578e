"""The record of the real run: what a worker writes down as it works. Workers import this folder."""
