"""The store of results."""

from perfx.core import results_store as results_store
